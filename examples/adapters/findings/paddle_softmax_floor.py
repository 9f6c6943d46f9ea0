"""On the CPU, softmax gives one score to all logits that are 64 or more below the largest."""

import math
import sys

import paddle

paddle.set_device("cpu")
logits = [0.0, -math.inf, -70.0]
scores = paddle.nn.functional.softmax(paddle.to_tensor(logits))
_, ids = paddle.topk(scores, 2)

print(f"scores: got {scores.tolist()}, wanted {[math.exp(logit) for logit in logits]}")
print(f"best two: got {ids.tolist()}, wanted [0, 2]")
sys.exit(0 if scores[1] > 0 else 1)
