"""One module a stage of `dvc.yaml`, each with `Spec`, `specify` and `execute`."""
