"""The stages of `dvc.yaml`, which `specs.py` lists. Each has `Spec`, `specify` and `execute`.

One that reads anything besides other stages' outputs has `inputs`, and one that downloads, `fetch`.
"""
