"""From a study file to validated, frozen run specs."""
