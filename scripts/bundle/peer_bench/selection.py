"""The default cases: few, because each one is compiled."""

GPU_FILTERS = [
    "topk/bench/tokens=128,experts=128,k=8,renormalize=true,input=uniform",
    "topk/bench/tokens=4096,experts=128,k=8",
    "topk/bench/tokens=16384,experts=128,k=8,renormalize=true,input=uniform",
    "topk/bench/tokens=4096,experts=256,k=8,scoring=sigmoid,*,input=uniform",
    "gates/bench/tokens=128,experts=128,k=8,*,input=uniform",
    "gates/bench/tokens=4096,experts=8,k=2,*,input=uniform",
    "gates/bench/tokens=4096,experts=128,k=8,*,input=uniform",
    "scatter/bench/tokens=4096,experts=128,k=8,align=128",
    "scatter/bench/tokens=4096,experts=128,k=8,hidden=2048,dtype=bf16",
    "scatter/bench/op=combine,tokens=4096,experts=128,k=8,hidden=2048,dtype=bf16",
    "loss/bench/op=loss_scaler,steps=4,size=1048576,dtype=f16,scaler=torch",
    "loss/bench/steps=2,batch=4096,classes=128,*,dtype=f16,*,step_launch=device",
]

CPU_FILTERS = [
    "topk/bench_small/tokens=64,experts=128,k=8,renormalize=true,input=uniform",
    "topk/bench_small/tokens=64,experts=256,k=8,scoring=sigmoid,*,input=uniform",
    "gates/bench_small/tokens=64,experts=128,k=8,*,input=uniform",
    "scatter/bench_small/tokens=16,experts=8,k=2,align=16",
    "scatter/bench_small/tokens=16,experts=8,k=2,hidden=256,dtype=bf16",
    "scatter/bench_small/op=combine,tokens=16,experts=8,k=2,hidden=256,dtype=bf16",
    "loss/bench_small/op=loss_scaler,steps=4,size=1024,dtype=f16,scaler=torch",
    "loss/bench_small/steps=2,batch=4,*,dtype=f16,*,step_launch=device",
]


def default_filters(on_gpu: bool) -> list[str]:
    return GPU_FILTERS if on_gpu else CPU_FILTERS
