"""Both stages and their scores from Python, as in a notebook. It uses the built-in scenes."""

from simnet import api

pretrained = api.pretrain(out="runs/pretrained")
print("Error in ψ:", pretrained["errors"]["network"]["all"])

curve = []
api.finetune(init="runs/pretrained", out="runs/captioner", epochs=4, on_epoch=curve.append)
print("Validation CIDEr by epoch:", [round(row["CIDEr"], 2) for row in curve])

scores = api.evaluate(model="runs/captioner", split="test")
print("Test CIDEr:", scores["CIDEr"], scores["intervals"]["CIDEr"])
