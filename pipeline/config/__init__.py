"""From `conf/` to `params.yaml`, and from there to a validated study."""
