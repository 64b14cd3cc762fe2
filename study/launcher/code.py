"""The user's code in a plan: finding it, shipping what has no file, and hashing it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from study.store.plan import Plan
from trimsgd.errors import InputError
from trimsgd.plugins.digest import is_sent_whole
from trimsgd.plugins.references import absolute
from trimsgd.plugins.sources import hashed, object_hash, source_hash
from trimsgd.spec import Code, is_reference


def gather(plan: Plan, earlier: Plan | None, objects: Mapping[str, object]) -> bool:
    """Put each piece of the user's code in the plan. True if all are as they were at the last launch, so that
    the files which they load are known. Any other has to be tried out before its hash is final."""
    space, all_known = plan.space, True
    for spec in map(space.dataset, space.datasets):
        if is_reference(spec.data):
            plan.code |= _located([spec.data], space.folder, objects)
    for reference, code in _located(space.references(), space.folder, objects).items():
        as_before = replace(code, files=earlier.code_files.get(reference, ())) if earlier else code
        if (
            earlier
            and source_hash(as_before) == earlier.sources.get(reference)
            and _is_same_place(plan, earlier)
        ):
            plan.set_code(reference, hashed(as_before))
        else:
            plan.set_code(reference, hashed(code))
        all_known &= earlier is not None and plan.sources[reference] == earlier.sources.get(reference)
    return all_known


def cover(plan: Plan, files: Mapping[str, Iterable[str]]) -> None:
    """Extend the hashes to these files, given by each piece's absolute reference."""
    for reference in plan.sources:
        code = plan.code[reference]
        if added := set(files.get(code.reference, ())) - set(code.files):
            plan.set_code(reference, hashed(code, added))


def _is_same_place(plan: Plan, earlier: Plan) -> bool:
    """In a copy of the project, the files that the last launch recorded are the original's."""
    return plan.space.folder == earlier.space.folder


def _located(references: list[str], folder: str, objects: Mapping[str, object]) -> dict[str, Code]:
    """The user's own objects go as they are in this process, which their files need not say."""
    sent = {name: objects[name] for name in references if name in objects and is_sent_whole(objects[name])}
    for reference in references:
        if reference.startswith("__main__:") and reference not in sent:
            raise InputError(f"{reference} has no file. Give the class itself to `launch`, in a dictionary.")
    located = {reference: Code(absolute(reference, folder)) for reference in references}
    if not sent:
        return located
    from trimsgd.plugins.shipping import pickled

    names = ", ".join(reference.rpartition(":")[2] for reference in sent)
    try:
        content = pickled(sent)
    except Exception as error:
        raise InputError(
            f"Sending {names} to the workers, with all the globals in use, failed with "
            f"{type(error).__name__}: "
            f"{error}. Make that object inside your function, or name the code as `file.py:Name`."
        ) from None
    hashes = {name: object_hash(found) for name, found in sent.items()}
    return located | {name: Code(name, digest=hashes[name], pickled=content) for name in sent}
