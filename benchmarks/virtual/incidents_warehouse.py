"""A generated warehouse with lineage, and the faults that spread through it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field

from profiler.model.anomalies import AnomalyKind
from profiler.model.names import TableName
from profiler.sandbox import PROJECT

DOMAIN_COUNT = 10
LAYER_SIZES = {"staging": 250, "core": 250, "marts": 200, "reports": 100}
RAW_COUNT, DIMENSION_COUNT = 150, 5  # loaded by another account, so never profiled
UNPROFILED_RATIO, TEMPORARY_RATIO, DIMENSION_RATIO, CROSS_DOMAIN_RATIO = 0.1, 0.15, 0.2, 0.1
SPREAD_RATIO = 0.7  # of the tables that read a faulty one
SAME_SYMPTOM_RATIO = 0.6

type Symptom = tuple[AnomalyKind, str]
_ROW_SYMPTOMS: tuple[Symptom, ...] = (("rows_fell", ""), ("rows_rose", ""))
_KINDS: tuple[AnomalyKind, ...] = ("nulls_jumped", "scale_changed", "value_gone", "not_unique")


@dataclass
class Model:
    name: TableName
    sources: list[TableName]
    is_profiled: bool
    uses_temporary_table: bool
    end_offset: float  # from the start of the run


@dataclass(eq=False)
class InjectedFault:
    origin: TableName
    nights: range
    reached: set[TableName] = field(default_factory=set)
    flagged: dict[TableName, Symptom] = field(default_factory=dict)


def generate_models(generator: random.Random) -> list[Model]:
    """Return 800 tables in build order. Each reads the layer before its own."""
    raw = [_create_name("raw", index) for index in range(RAW_COUNT)]
    dimensions = [_create_name("dimensions", index) for index in range(DIMENSION_COUNT)]
    models: dict[TableName, Model] = {}
    previous_layer = raw
    for layer, size in LAYER_SIZES.items():
        names = [_create_name(layer, index) for index in range(size)]
        for index, name in enumerate(names):
            own_domain = previous_layer[index % DOMAIN_COUNT :: DOMAIN_COUNT]
            sources = {
                generator.choice(
                    previous_layer if generator.random() < CROSS_DOMAIN_RATIO else own_domain
                )
                for _ in range(1 if previous_layer is raw else generator.randint(1, 3))
            }
            if generator.random() < DIMENSION_RATIO:
                sources.add(generator.choice(dimensions))
            start = max((models[each].end_offset for each in sources if each in models), default=0)
            models[name] = Model(
                name,
                sorted(sources),
                is_profiled=generator.random() >= UNPROFILED_RATIO,
                uses_temporary_table=generator.random() < TEMPORARY_RATIO,
                end_offset=start + generator.uniform(10, 200),
            )
        previous_layer = names
    return sorted(models.values(), key=lambda model: model.end_offset)


def generate_faults(
    models: list[Model],
    nights: range,
    per_night: int,
    detection_ratio: float,
    generator: random.Random,
) -> Iterator[InjectedFault]:
    """Faults that begin in the same night do not begin on each other's path."""
    origins = sorted({name for model in models for name in (model.name, *model.sources)})
    for night in nights:
        concurrent: list[InjectedFault] = []
        while len(concurrent) < per_night:
            fault = InjectedFault(
                generator.choice(origins), range(night, night + generator.randint(1, 3))
            )
            _spread_fault(fault, models, detection_ratio, generator)
            if not any(f.origin in fault.reached or fault.origin in f.reached for f in concurrent):
                concurrent.append(fault)
        yield from concurrent


def _spread_fault(
    fault: InjectedFault, models: list[Model], detection_ratio: float, generator: random.Random
) -> None:
    symptoms = {fault.origin: _choose_symptom(generator)}
    for model in models:
        faulty = [source for source in model.sources if source in symptoms]
        if faulty and generator.random() < SPREAD_RATIO:
            is_same = generator.random() < SAME_SYMPTOM_RATIO
            symptoms[model.name] = symptoms[faulty[0]] if is_same else _choose_symptom(generator)
        if model.name in symptoms and model.is_profiled and generator.random() < detection_ratio:
            fault.flagged[model.name] = symptoms[model.name]
    fault.reached = set(symptoms)


def _choose_symptom(generator: random.Random) -> Symptom:
    if generator.random() < 0.3:
        return generator.choice(_ROW_SYMPTOMS)
    return generator.choice(_KINDS), f"column_{generator.randrange(40)}"


def _create_name(layer: str, index: int) -> TableName:
    return TableName(PROJECT, f"{layer}_{index % DOMAIN_COUNT}", f"table_{index}")
