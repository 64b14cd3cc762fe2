"""Reading `optimizers` and `shared`: each label's rule, and a domain for each of its settings."""

import unicodedata

from study.space import own as own_code
from study.space import values
from study.space.domains import Domain, Range
from study.space.nodes import Node, refuse_repeat, shown
from study.space.schema import KEYS, Optimizer
from study.space.search import Search
from trimsgd.settings import COMMON, RULES, Number, RuleInfo, Word
from trimsgd.spelling import find, suggest

MAX_OPTIMIZERS = 500
MAX_LABEL = 100
MAX_CHOICES = 30_000
"""Over all optimizers, with `shared` merged into each. The resolved space is then within a file's limits."""

SETTINGS = (*COMMON, *dict.fromkeys(option for rule in RULES.values() for option in rule.options))
"""Every setting that some rule has."""

_RULE_NAMES = {name: name for name in RULES} | {"trim-sgd": "sgd", "accelerated-sgd": "acc-sgd"}
_OWN_RULE = RuleInfo("constant", 1e-3, {})
_TOP_LEVEL = {key: f"`{key}` is a top-level key, the same for all optimizers." for key in KEYS}


def read_optimizers(node: Node, shared_node: Node | None, search: Search) -> dict[str, Optimizer]:
    """Every optimizer in the order written, with `shared` and the defaults filled in."""
    shared = values.fields(shared_node, "shared", SETTINGS, _TOP_LEVEL) if shared_node else {}
    optimizers: dict[str, Optimizer] = {}
    inherited: dict[tuple[str, Number | Word], Domain] = {}
    count = 0
    for label, entry in labelled(node).items():
        key = f"optimizers.{label}"
        rule, needs_trim = _rule(label, entry)
        info = RULES.get(rule, _OWN_RULE)
        keywords: dict[str, Node] = {}
        if rule not in RULES:
            entry, keywords = own_code.keywords(entry, key, shared)
        specs = {**COMMON, **info.options}
        foreign = {name: f"The rule `{rule}` has only: {', '.join(specs)}." for name in SETTINGS}
        own = values.fields(entry, key, ("rule", *specs), _TOP_LEVEL | foreign)
        settings: dict[str, Domain] = {}
        for name, spec in specs.items():
            default = info.lr_schedule if name == "lr_schedule" else spec.default
            if name in own:
                settings[name] = _domain(own[name], f"{key}.{name}", spec, search)
            elif name in shared:
                if (name, spec) not in inherited:
                    inherited[name, spec] = _domain(shared[name], f"shared.{name}", spec, search)
                settings[name] = inherited[name, spec]
            elif default is None:
                settings[name] = (info.lr,)
            else:
                settings[name] = (default,)
        settings |= {name: _domain(given, f"{key}.{name}", None, search) for name, given in keywords.items()}
        if needs_trim and settings["trim"] == (0.0,):
            entry.refuse(key, "without a `trim` above 0 this is plain SGD. Add one, such as `trim: 20%`.")
        count += sum(len(domain) for domain in settings.values() if isinstance(domain, tuple))
        if count > MAX_CHOICES:
            entry.refuse(key, f"the optimizers list more than the limit of {MAX_CHOICES:,} values in all.")
        optimizers[label] = Optimizer(
            rule=rule, settings=settings, find_lr="lr" not in own and "lr" not in shared
        )
    used = {name for name, _ in inherited}
    _check_unused({name: entry for name, entry in shared.items() if name not in used})
    return optimizers


def labelled(node: Node) -> dict[str, Node]:
    """Each label's entry. A plain list of labels leaves all their settings to `shared`."""
    if isinstance(node.value, dict):
        pairs = list(node.value.items())
    else:
        pairs = []
        for item in [] if node.empty else values.items(node, "optimizers"):
            if not isinstance(item.value, str):
                item.refuse("optimizers", "write each one as `label:`, with no dash before it.")
            pairs.append((item.value, Node("", item.origin, item.line)))
    if not 0 < len(pairs) <= MAX_OPTIMIZERS:
        node.refuse("optimizers", f"give at least one, indented below it; the limit is {MAX_OPTIMIZERS}.")
    entries: dict[str, Node] = {}
    for typed, entry in pairs:
        label = typed.strip()
        if not 0 < len(label) <= MAX_LABEL:
            entry.refuse(f"optimizers.{typed}", f"a label has 1 to {MAX_LABEL} characters.")
        if any(unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") for char in typed):
            entry.refuse(f"optimizers.{typed}", "a label cannot hold control characters.")
        if label in entries:
            refuse_repeat(f"optimizers.{label}", entries[label], entry)
        entries[label] = entry
    return entries


def _rule(label: str, entry: Node) -> tuple[str, bool]:
    """The rule, and whether it was named as Trim-SGD."""
    key = f"optimizers.{label}"
    entries = entry.value if isinstance(entry.value, dict) else {}
    given = next((node for typed, node in entries.items() if find(typed, ("rule",))), None)
    typed = values.text(given, f"{key}.rule") if given else label
    if ":" in typed or (given and "." in typed):
        return own_code.reference(given or entry, f"{key}.rule", typed), False
    name = values.word(given, f"{key}.rule", _RULE_NAMES) if given else find(label, _RULE_NAMES)
    if name is None:
        if find(label, ("rule", "shared", *SETTINGS, *_TOP_LEVEL)):
            entry.refuse(
                key, f"`{shown(label)}` stands where an optimizer's label should. Check its indentation."
            )
        entry.refuse(key, f"this label names no rule, so it needs `rule:`. {suggest(label, _RULE_NAMES)}")
    return _RULE_NAMES[name], name == "trim-sgd"


def _domain(node: Node, key: str, spec: Number | Word | None, search: Search) -> Domain:
    domain = values.domain(node, key, spec) if spec else own_code.keyword_domain(node, key)
    if isinstance(domain, Range) and search.sampler == "grid":
        node.refuse(
            key,
            "a range needs another sampler than the grid. List the values, "
            "or set `search.sampler` to random, qmc or tpe, with `search.trials`.",
        )
    return domain


def _check_unused(shared: dict[str, Node]) -> None:
    """A file may share a setting that no optimizer takes up, if it is valid. From `--set` that is a slip."""
    specs = {name: spec for rule in RULES.values() for name, spec in rule.options.items()} | dict(COMMON)
    for name, node in shared.items():
        values.domain(node, f"shared.{name}", specs[name])
        if node.line is None:
            node.refuse(
                f"shared.{name}",
                f"this would change nothing: each optimizer sets `{name}` itself or has no such setting. "
                f"Set `optimizers.LABEL.{name}`.",
            )
