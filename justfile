# `just` comes with the dev extra, as .venv/bin/just. `just --list` shows the recipes.

set positional-arguments

bin := justfile_directory() / ".venv/bin"
paper := "--preset paper --encoder vgg16 --min-count 5 --layers ST 2ST 3ST ST+CH ST+MO"

# Make .venv, with the tools for development
install:
    python3 -m venv .venv
    "{{ bin }}/pip" install -c constraints.txt -e ".[dev]"

# Run every stage on the built-in scenes
demo:
    "{{ bin }}/simnet" demo

test *flags:
    "{{ bin }}/pytest" -n 2 "$@"

lint:
    "{{ bin }}/ruff" check .
    "{{ bin }}/ruff" format --check .
    "{{ bin }}/lint-imports"
    "{{ bin }}/mypy"

# The README's result. Flags go to pretrain, as in: --features flickr8k-resnet50.npz
flickr8k data *flags:
    "{{ bin }}/simnet" pretrain --encoder resnet50 --out checkpoints/flickr8k/pretrain --data "$@"
    "{{ bin }}/simnet" finetune --init checkpoints/flickr8k/pretrain --out checkpoints/flickr8k/finetune
    "{{ bin }}/simnet" evaluate --model checkpoints/flickr8k/finetune --split test

# The study in docs/ablation.md. Add --out benchmarks/study to remake its tables from its rows
study data *flags:
    "{{ bin }}/simnet" ablate --encoder resnet50 --layers ST 2ST 3ST ST+CH ST+MO --seeds 3 --shuffle-targets --hidden-size 256 --learning-rate 4e-3 --dropout 0.3 --precision bfloat16 --no-times --out checkpoints/study --data "$@"

# The paper's experiment on COCO. The folder needs Karpathy's dataset_coco.json
paper-coco data *flags:
    "{{ bin }}/simnet" ablate {{ paper }} --out checkpoints/paper-coco --data "$@"

# The paper's experiment on Flickr30k. The folder needs Karpathy's dataset_flickr30k.json
paper-flickr30k data *flags:
    "{{ bin }}/simnet" ablate {{ paper }} --out checkpoints/paper-flickr30k --data "$@"

# The comparison in docs/similarity.md. For given features: --resnet50 F.npz --siglip F.npz
similarity data *flags:
    "{{ bin }}/python" -m benchmarks.similarity --table checkpoints/similarity.csv --data "$@"

# The shipped model's recipe
best data *flags:
    "{{ bin }}/simnet" finetune --preset best --precision bfloat16 --out checkpoints/best --data "$@"
    "{{ bin }}/simnet" evaluate --model checkpoints/best --split test

# Speed beside PyTorch, then time and memory at COCO's size. For real data: --data D --features F
bench *flags:
    "{{ bin }}/python" -m benchmarks.training "$@"
    "{{ bin }}/python" -m benchmarks.encoders
    "{{ bin }}/python" -m benchmarks.scale

# The tests and benchmarks that need a GPU, on made-up data
gpu:
    "{{ bin }}/python" -c "import jax, torch; print(jax.devices('gpu')[0].device_kind, torch.cuda.get_device_name())"
    XLA_PYTHON_CLIENT_PREALLOCATE=false JAX_DEFAULT_MATMUL_PRECISION=highest "{{ bin }}/pytest" tests/simnet/models/test_decoder.py tests/simnet/training/test_devices.py -k "pytorchs or bands or accelerators or bfloat16"
    "{{ bin }}/python" -m benchmarks.training
