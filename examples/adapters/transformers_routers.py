"""Builds the router of a transformers model that has a given rule."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers
from moe_conform import Unsupported
from transformers.models.deepseek_v2.modeling_deepseek_v2 import DeepseekV2TopkRouter
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3TopkRouter
from transformers.models.ernie4_5_moe.modeling_ernie4_5_moe import Ernie4_5_MoeTopKRouter
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssTopKRouter
from transformers.models.laguna.modeling_laguna import LagunaTopKRouter
from transformers.models.longcat_flash.modeling_longcat_flash import LongcatFlashTopkRouter
from transformers.models.mixtral.modeling_mixtral import MixtralTopKRouter
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeTopKRouter

UNSORTED_ROUTERS = (DeepseekV2TopkRouter, DeepseekV3TopkRouter, LongcatFlashTopkRouter)


@dataclass(frozen=True)
class Rule:
    experts: int
    k: int
    width: int
    renormalize: bool
    bias: torch.Tensor | None = None
    softcap: float = 0
    groups: int = 1
    top_groups: int = 1
    group_score: str = "top2_sum"
    scale: float = 1

    def config(self, config_class: Any, **settings: Any) -> Any:
        # The constructor would check these sizes against those of the attention layers.
        config = config_class()
        config.update(
            {
                "hidden_size": self.width,
                "num_experts": self.experts,
                "num_local_experts": self.experts,
                "num_experts_per_tok": self.k,
                "norm_topk_prob": self.renormalize,
                "n_group": self.groups,
                "topk_group": self.top_groups,
                "routed_scaling_factor": float(self.scale),
                **settings,
            }
        )
        return config


def softmax_router(rule: Rule) -> torch.nn.Module:
    if rule.softcap > 0:
        raise Unsupported("no softmax router caps its logits")
    if rule.renormalize and (rule.groups > 1 or rule.scale != 1):
        raise Unsupported("no softmax router that renormalises has groups or a scale")
    if rule.groups > 1 and (rule.bias is not None or rule.group_score != "max"):
        raise Unsupported("DeepSeek-V2 has no bias, and scores a group by its best expert")
    if rule.bias is not None and rule.renormalize:
        router = Ernie4_5_MoeTopKRouter(rule.config(transformers.Ernie4_5_MoeConfig))
        router.moe_statics.e_score_correction_bias.copy_(rule.bias)
        return router
    if rule.bias is not None:
        config = rule.config(transformers.LongcatFlashConfig, zero_expert_num=0)
        router = LongcatFlashTopkRouter(config)
        router.e_score_correction_bias.copy_(rule.bias)
        return router
    if rule.groups > 1 or rule.scale != 1:
        method = "group_limited_greedy" if rule.groups > 1 else "greedy"
        return DeepseekV2TopkRouter(rule.config(transformers.DeepseekV2Config, topk_method=method))
    # Three models share this rule. The first two get the k of their released checkpoints.
    if rule.renormalize and rule.k == 2:
        return MixtralTopKRouter(rule.config(transformers.MixtralConfig))
    if rule.renormalize and rule.k == 4:
        return GptOssTopKRouter(rule.config(transformers.GptOssConfig))
    return Qwen3MoeTopKRouter(rule.config(transformers.Qwen3MoeConfig))


def sigmoid_router(rule: Rule) -> torch.nn.Module:
    if rule.softcap > 0:
        if not rule.renormalize or rule.groups > 1 or rule.scale != 1:
            raise Unsupported("Laguna's router always renormalises, and has no groups or scale")
        router = LagunaTopKRouter(
            rule.config(transformers.LagunaConfig, moe_router_logit_softcapping=float(rule.softcap))
        )
    else:
        if rule.experts == 1 or (rule.groups > 1 and rule.group_score != "top2_sum"):
            raise Unsupported("DeepSeek-V3 scores a group by its two best experts")
        router = DeepseekV3TopkRouter(rule.config(transformers.DeepseekV3Config))
    if rule.bias is not None:
        router.e_score_correction_bias.copy_(rule.bias)
    return router
