"""Moving rows to their experts and back."""

import torch

from ..case_file import Case, Tensors
from .form import Form, allow_inputs


def permute(case: Case) -> Form:
    allow_inputs(case, "ids", "x")
    experts, align = case.attributes["experts"], case.attributes["align"]
    padding, stable = case.attributes["padding_value"], case.attributes["order"] == "stable"
    ids = case.inputs["ids"]
    tokens, k = ids.shape
    # Sized for the worst case, since reading the true size would wait for the device.
    most_blocks = (tokens * k + min(experts, tokens * k) * (align - 1)) // align
    expert_numbers = torch.arange(experts + 1, dtype=ids.dtype, device=ids.device)
    positions = torch.arange(tokens * k, device=ids.device)
    block_starts = torch.arange(most_blocks, device=ids.device) * align

    def arrange(inputs: Tensors) -> Tensors:
        sorted_ids, routes = inputs["ids"].flatten().sort(stable=stable)
        starts = torch.searchsorted(sorted_ids, expert_numbers)  # bincount would wait
        if align == 1:
            offsets, row_numbers = starts, positions
            route_of_row, expert_of_block = routes, sorted_ids
        else:
            padded_counts = (starts.diff() + (align - 1)) // align * align
            offsets = torch.nn.functional.pad(padded_counts.cumsum(0), (1, 0))
            row_numbers = positions + (offsets - starts).index_select(0, sorted_ids)
            route_of_row = routes.new_full((most_blocks * align,), padding)
            route_of_row.scatter_(0, row_numbers, routes)
            expert_of_block = torch.searchsorted(offsets, block_starts, right=True) - 1
        row_of_route = torch.empty_like(routes).scatter_(0, routes, row_numbers)
        outputs = {
            "route_of_row": route_of_row,
            "row_of_route": row_of_route.view(tokens, k),
            "offsets": offsets,
            "expert_of_block": expert_of_block,
            "padded_total": offsets[-1],
        }
        if "x" in inputs:
            sources = route_of_row // k
            if align > 1:
                sources = sources.clamp(0, tokens - 1)  # a padding row may hold anything
            outputs["rows"] = inputs["x"].index_select(0, sources)
        return outputs

    return arrange


def combine(case: Case) -> Form:
    tokens, k = case.inputs["row_of_route"].shape

    def sum_routes(inputs: Tensors) -> Tensors:
        rows = inputs["rows"]
        gathered = rows.index_select(0, inputs["row_of_route"].flatten()).view(tokens, k, -1)
        # bmm and embedding_bag would round the weights to the rows' dtype, which is not legal.
        terms = gathered * inputs["weights"].float()[:, :, None]
        return {"y": terms.sum(1).to(rows.dtype)}

    return sum_routes
