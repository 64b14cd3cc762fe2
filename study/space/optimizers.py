"""Reading `optimizers` and `shared`: each label's rule, and a domain for each of its settings."""

from dataclasses import replace

from study.space import keywords, values
from study.space.domains import Domain
from study.space.nodes import Node, refuse_repeat, shown
from study.space.schema import KEYS, Optimizer
from study.space.search import Search
from trimsgd.settings import RULES, SETTINGS, USERS_RULE, Setting
from trimsgd.spelling import find, suggest

MAX_OPTIMIZERS = 500
MAX_CHOICES = 30_000
"""Over all optimizers, with `shared` merged into each. The resolved space is then within a file's limits."""

ALL_SETTINGS = {**SETTINGS, **{name: spec for rule in RULES.values() for name, spec in rule.options.items()}}
"""Every setting that some built-in rule has."""

_RULE_NAMES = {name: name for name in RULES} | {"trim-sgd": "sgd", "accelerated-sgd": "acc-sgd"}
_TOP_LEVEL = {key: f"`{key}` is a top-level key, the same for all optimizers." for key in KEYS}


def read_optimizers(
    node: Node, shared_node: Node | None, search: Search, batch_size: int
) -> dict[str, Optimizer]:
    """Every optimizer in the order written, with `shared` and the defaults filled in.

    An optional setting is listed only if some optimizer sets it, and then for all that have it.
    """
    shared = _Shared(shared_node, search)
    entries, rules, given = labelled(node), {}, {}
    count = 0
    for label, entry in entries.items():
        rules[label], is_trim_sgd = _rule(label, entry)
        given[label] = _given(entry, f"optimizers.{label}", rules[label], shared, search)
        if is_trim_sgd and given[label].get("trim", (0.0,)) == (0.0,):
            entry.refuse(
                f"optimizers.{label}",
                "without a `trim` above 0 this is plain SGD. Add one, such as `trim: 20%`.",
            )
        domains = _defaults(rules[label], set(), batch_size) | given[label]
        count += sum(len(domain) for domain in domains.values() if isinstance(domain, tuple))
        if count > MAX_CHOICES:
            entry.refuse(
                f"optimizers.{label}",
                f"the optimizers list more than the limit of {MAX_CHOICES:,} values in all.",
            )
    shared.check_unused()

    in_use = {name for domains in given.values() for name in domains}
    return {
        label: Optimizer(
            rule=rule,
            settings=_defaults(rule, in_use, batch_size) | given[label],
            find_lr="lr" not in given[label],
        )
        for label, rule in rules.items()
    }


class _Shared:
    """The section `shared`. Each of its values is read once, however many optimizers take it up."""

    def __init__(self, node: Node | None, search: Search) -> None:
        self.nodes = values.fields(node, "shared", ALL_SETTINGS, _TOP_LEVEL) if node else {}
        self._search = search
        self._read: dict[tuple[str, Setting], Domain] = {}

    def domain(self, name: str, spec: Setting) -> Domain:
        if (name, spec) not in self._read:
            self._read[name, spec] = keywords.domain(self.nodes[name], f"shared.{name}", spec, self._search)
        return self._read[name, spec]

    def check_unused(self) -> None:
        """A file may share a setting that no optimizer takes up, if it is valid. From `--set`
        that is a slip."""
        used = {name for name, _ in self._read}
        for name, node in self.nodes.items():
            if name in used:
                continue
            values.domain(node, f"shared.{name}", ALL_SETTINGS[name])
            if node.origin.startswith("--set"):
                node.refuse(
                    f"shared.{name}",
                    f"this would change nothing: each optimizer sets `{name}` itself or has no such setting. "
                    f"Set `optimizers.LABEL.{name}`.",
                )


def _declared(rule: str) -> dict[str, Setting]:
    return {**SETTINGS, **RULES.get(rule, USERS_RULE).options}


def _defaults(rule: str, in_use: set[str], batch_size: int) -> dict[str, Domain]:
    special = {**RULES.get(rule, USERS_RULE).defaults, "batch_size": batch_size}
    listed = {name: spec for name, spec in _declared(rule).items() if name in in_use or not spec.optional}
    return {name: (special.get(name, spec.default),) for name, spec in listed.items()}  # type: ignore[misc]


def _given(entry: Node, key: str, rule: str, shared: _Shared, search: Search) -> dict[str, Domain]:
    """The domains that the optimizer's entry sets, or takes from `shared`."""
    declared = _declared(rule)
    for_class: dict[str, Node] = {}
    if rule not in RULES:
        entry, for_class = _part_keywords(entry, key, shared)
    foreign = {name: f"The rule `{rule}` has only: {', '.join(declared)}." for name in ALL_SETTINGS}
    own = values.fields(entry, key, ("rule", *declared), _TOP_LEVEL | foreign)
    given = {}
    for name, spec in declared.items():
        if name in own:
            given[name] = keywords.domain(own[name], f"{key}.{name}", spec, search)
        elif name in shared.nodes:
            given[name] = shared.domain(name, spec)
    return given | {
        name: keywords.domain(node, f"{key}.{name}", None, search) for name, node in for_class.items()
    }


def _part_keywords(entry: Node, key: str, shared: _Shared) -> tuple[Node, dict[str, Node]]:
    """Part the entry of a user's rule into the study's settings and its keyword arguments."""
    given = entry.value if isinstance(entry.value, dict) else {}
    for_class = {name: node for name, node in given.items() if not find(name, ("rule", *SETTINGS))}
    for name, node in for_class.items():
        keywords.check_name(name, node, key)
    for name in shared.nodes.keys() - SETTINGS.keys() - for_class.keys():
        shared.nodes[name].refuse(
            f"shared.{name}", f"it is unclear whether `{key}` takes this too. Set it under each optimizer."
        )
    for_study = {name: node for name, node in given.items() if name not in for_class}
    return replace(entry, value=for_study) if given else entry, for_class


def labelled(node: Node, key: str = "optimizers") -> dict[str, Node]:
    """Each label's entry. A plain list of labels gives them no settings."""
    if isinstance(node.value, dict):
        pairs = list(node.value.items())
    else:
        pairs = []
        for item in [] if node.empty else values.items(node, key):
            if not isinstance(item.value, str):
                item.refuse(key, "write each one as `label:`, with no dash before it.")
            pairs.append((item.value, Node("", item.origin, item.line)))
    if not 0 < len(pairs) <= MAX_OPTIMIZERS:
        node.refuse(key, f"give at least one, indented below it; the limit is {MAX_OPTIMIZERS}.")
    entries: dict[str, Node] = {}
    for typed, entry in pairs:
        label = values.label(typed, entry, key)
        if label in entries:
            refuse_repeat(f"{key}.{label}", entries[label], entry)
        entries[label] = entry
    return entries


def _rule(label: str, entry: Node) -> tuple[str, bool]:
    """The rule, and whether it was named as Trim-SGD."""
    key = f"optimizers.{label}"
    entries = entry.value if isinstance(entry.value, dict) else {}
    given = next((node for typed, node in entries.items() if find(typed, ("rule",))), None)
    typed = values.text(given, f"{key}.rule") if given else label
    if ":" in typed or (given and "." in typed):
        return values.reference(given or entry, f"{key}.rule", typed), False
    name = values.word(given, f"{key}.rule", _RULE_NAMES) if given else find(label, _RULE_NAMES)
    if name is None:
        if find(label, ("rule", "shared", *ALL_SETTINGS, *_TOP_LEVEL)):
            entry.refuse(
                key, f"`{shown(label)}` stands where an optimizer's label should. Check its indentation."
            )
        entry.refuse(key, f"this label names no rule, so it needs `rule:`. {suggest(label, _RULE_NAMES)}")
    return _RULE_NAMES[name], name == "trim-sgd"
