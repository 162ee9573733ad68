"""The operators' bodies for a GPU, in Triton. Each computes what the function of its name in ../c does.

Importing this package imports Triton. Every sum has a fixed order, and products are float32, never TF32.
"""

from ablation.kernels.gpu import classic, layers, learning, policy

BODIES = {
    body.__name__: body
    for body in (
        layers.forward,
        layers.backward,
        policy.sample_categorical,
        policy.sample_gaussian,
        policy.loss_categorical,
        policy.loss_gaussian,
        learning.advantages,
        learning.adam,
        learning.rmsprop,
        learning.norms,
        learning.tally,
        classic.step_classic,
    )
}
