"""How normalizers started in runs whose settings do not say."""

# By site and name. A stored run that lacks one of these options was trained with the value here, not the default.
UNSTATED: dict[tuple[str, str], dict[str, str]] = {
    ("return", "popart"): {"start": "unit"},
    ("td", "rbs"): {"start": "floor"},
}
