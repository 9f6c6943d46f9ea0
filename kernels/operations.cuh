#pragma once

#include "kernels/common/backend.cuh"

namespace moe::kernels::MOE_BACKEND {

int prepare_topk_select(moe_call& call);
void run_topk_select(const moe_call& call);

int prepare_capacity_gate(moe_call& call);
void run_capacity_gate(const moe_call& call);

int prepare_permute(moe_call& call);
void run_permute(const moe_call& call);

int prepare_combine(moe_call& call);
void run_combine(const moe_call& call);

// global_scatter, global_gather and global_round_trip.
int prepare_exchange(moe_call& call);
void run_exchange(const moe_call& call);

int prepare_loss_scaler(moe_call& call);
void run_loss_scaler(const moe_call& call);

int prepare_train(moe_call& call);
void run_train(const moe_call& call);

}  // namespace moe::kernels::MOE_BACKEND
