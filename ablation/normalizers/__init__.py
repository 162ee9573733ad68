"""The normalizer protocol, the built-ins by site, and the chain that maps them over a cohort."""
