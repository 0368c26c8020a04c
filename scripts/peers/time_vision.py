"""Times an image's first token in transformers on the CPU, and prints JSON: `time_vision FOLDER THREADS IMAGE TEXT`.

It gets the faster of float32 and bfloat16, after a warm-up. The time runs from the file, as Lockstep's does.
"""

import json
import sys
import time
from typing import Any

import torch
import transformers
from PIL import Image

# Where the CPU lacks bfloat16, a full run in it takes minutes. A type this much slower on one tile cannot win.
HOPELESS = 2


def first_token(model: Any, processor: Any, image: str, text: str, **options: bool) -> tuple[float, int]:
    """The seconds, and the length of the prompt."""
    start = time.perf_counter()
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
    prompt = processor.apply_chat_template([turn], add_generation_prompt=True)
    inputs = processor(text=prompt, images=[Image.open(image)], return_tensors="pt", **options).to(model.dtype)
    model.generate(**inputs, max_new_tokens=1, do_sample=False)
    return time.perf_counter() - start, inputs["input_ids"].shape[1]


def main(folder: str, threads: str, image: str, text: str) -> None:
    torch.set_num_threads(int(threads))
    processor, probes, runs = transformers.AutoProcessor.from_pretrained(folder), [], []
    for dtype in ("float32", "bfloat16"):
        model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=getattr(torch, dtype))
        probes.append(first_token(model, processor, image, text, do_image_splitting=False)[0])
        if probes[-1] <= HOPELESS * min(probes):
            runs.append((*first_token(model, processor, image, text), dtype))
    seconds, tokens, dtype = min(runs)
    about = f"transformers {transformers.__version__} on PyTorch {torch.__version__}, fastest in {dtype}"
    print(json.dumps({"seconds": seconds, "prompt_tokens": tokens, "about": about}))


if __name__ == "__main__":
    main(*sys.argv[1:])
