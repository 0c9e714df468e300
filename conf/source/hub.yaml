# Any data set of the `datasets` library, streamed. Here `paths` are its data_files.
defaults: [files]

kind: hub
name: null      # a Hub name, a local folder, or a loader such as json or parquet
subset: null    # the data set's configuration
split: train
revision: null  # a commit or tag; a Hub name needs one
