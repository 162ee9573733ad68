"""Everything that training changes, listed once: checkpoints and captures both walk this tree."""
