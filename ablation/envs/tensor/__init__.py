"""Tasks written as functions of tensors, which step a whole cohort at once on the training device."""

from ablation.envs.tensor.stepping import TensorEnvs

__all__ = ["TensorEnvs"]
