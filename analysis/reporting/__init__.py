"""The report: its page, tables, prose and figures."""
