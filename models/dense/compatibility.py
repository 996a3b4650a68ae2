"""Until prediction calls `served_periods`."""
# ruff: noqa: ANN


def served_months(card, asked):
    return tuple(asked or card.months)


def require_compatible(card, store, months):
    from ...evaluation.prediction.compatibility import served_periods

    served_periods(card, store, months)
