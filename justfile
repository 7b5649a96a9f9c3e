# `just` comes with the dev extra, as .venv/bin/just. `just --list` shows the recipes.

set positional-arguments

bin := justfile_directory() / ".venv/bin"

# Make .venv, with the tools for development and the peers that the slow tests compare with
install:
    python3 -m venv .venv
    "{{ bin }}/pip" install -c constraints.txt -e ".[dev,peers]"

# Run every stage on drawn scenes
demo:
    "{{ bin }}/simnet" demo

# The quick tests. For the others: just test -m slow
test *flags:
    "{{ bin }}/pytest" -n 2 "$@"

lint:
    "{{ bin }}/ruff" check .
    "{{ bin }}/ruff" format --check .
    "{{ bin }}/lint-imports"
    "{{ bin }}/mypy"

# Write docs/api.md from the docstrings
reference:
    "{{ bin }}/python" docs/make_reference.py

# Repeat a published result, by its name in benchmarks/configs
result name data *flags:
    name="$1"; shift; "{{ bin }}/simnet" ablate --config "benchmarks/configs/$name.toml" --out "checkpoints/$name" --data "$@"

# Both stages on ResNet-50. Flags go to pretrain, as in: --features flickr8k-resnet50.npz
flickr8k data *flags:
    "{{ bin }}/simnet" pretrain --encoder resnet50 --out checkpoints/flickr8k/pretrain --data "$@"
    "{{ bin }}/simnet" finetune --init checkpoints/flickr8k/pretrain --out checkpoints/flickr8k/finetune
    "{{ bin }}/simnet" evaluate --model checkpoints/flickr8k/finetune --split test

# The study of the paper's claims. Add --out benchmarks/study to remake its tables from its rows
study data *flags:
    "{{ bin }}/simnet" ablate --config benchmarks/configs/study.toml --out checkpoints/study --data "$@"

# The paper's experiment on COCO. The folder needs Karpathy's dataset_coco.json
paper-coco data *flags:
    "{{ bin }}/simnet" ablate --config benchmarks/configs/paper.toml --out checkpoints/paper-coco --data "$@"

# The paper's experiment on Flickr30k. The folder needs Karpathy's dataset_flickr30k.json
paper-flickr30k data *flags:
    "{{ bin }}/simnet" ablate --config benchmarks/configs/paper.toml --out checkpoints/paper-flickr30k --data "$@"

# What the tower, the embedding, guidance and the judge each add
parts data *flags:
    "{{ bin }}/python" -m benchmarks.parts --table checkpoints/parts.csv --data "$@"

# Attention and Transformers beside the best pooled decoder
attention data *flags:
    "{{ bin }}/simnet" ablate --config benchmarks/configs/attention.toml --out checkpoints/attention --data "$@"
    "{{ bin }}/simnet" ablate --config benchmarks/configs/attention.toml --out checkpoints/attention --layers 3TF --pretraining off --seeds 3 --data "$@"
    "{{ bin }}/simnet" ablate --config benchmarks/configs/attention-pooled.toml --out checkpoints/attention-pooled --data "$@"
    "{{ bin }}/python" -m benchmarks.attention

# Remake the shipped model. The folder needs what benchmarks/everyday.py lists
shipped sources:
    "{{ bin }}/python" -m benchmarks.everyday gather --sources "$1"
    "{{ bin }}/simnet" finetune --config benchmarks/configs/shipped-1.toml --out checkpoints/everyday/first
    "{{ bin }}/simnet" finetune --config benchmarks/configs/shipped-2.toml --out checkpoints/everyday/second
    "{{ bin }}/python" -m benchmarks.everyday finish

# Speed beside the peers, then time and memory at COCO's size. Guided search needs: --features FLICKR8K_SIGLIP
bench *flags:
    "{{ bin }}/python" -m benchmarks.training
    "{{ bin }}/python" -m benchmarks.kernels
    "{{ bin }}/python" -m benchmarks.encoders
    "{{ bin }}/python" -m benchmarks.captioning "$@"
    "{{ bin }}/python" -m benchmarks.scale

# SmolVLM beside transformers and PEFT: the same captions, and the time that each takes
bench-smolvlm data *flags:
    "{{ bin }}/python" -m benchmarks.vision_language --data "$@"

# The tests and benchmarks that need a GPU, on made-up data and with no download
gpu:
    "{{ bin }}/python" -c "import jax, torch; print(jax.devices('gpu')[0].device_kind, torch.cuda.get_device_name())"
    XLA_PYTHON_CLIENT_PREALLOCATE=false JAX_DEFAULT_MATMUL_PRECISION=highest "{{ bin }}/pytest" -n 4 -m "" tests/simnet/models tests/simnet/encoders/test_vit.py -k "pytorch or bands or cache or random_weights or merging"
    "{{ bin }}/pytest" -m "" tests/simnet/training/test_devices.py -k "accelerators or bfloat16"
    "{{ bin }}/python" -m benchmarks.training --work ST beam 3TF 3TF-beam --no-compiled
    "{{ bin }}/python" -m benchmarks.encoders --encoders resnet50 siglip --precision bfloat16
