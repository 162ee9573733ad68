"""Any Gymnasium environment, one Python object per copy."""
