# spl-uad train --recipe cocoop --data DATA --output_dir OUT
# The paper's CoCoOp baseline: CoOp's prompt, shifted for each picture by a small network.
extends: coop
classifier: cocoop
num_text_prompts: 4
loss: logistic  # It has two classes in each family.
