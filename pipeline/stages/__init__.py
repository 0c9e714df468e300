"""One module a stage of `dvc.yaml`, each with `Spec`, `specify` and `execute`.

One that reads anything besides other stages' outputs has `inputs`, and one that downloads, `fetch`.
"""
