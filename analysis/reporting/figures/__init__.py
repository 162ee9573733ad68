"""Figures at their printed size. Each kind describes a `Sheet` of panels, and `layout` draws it."""
