"""The places in an update where a normalizer can stand."""

SITES = ("observation", "reward", "return", "td", "advantage", "gradient")
