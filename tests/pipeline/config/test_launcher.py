from pipeline.config.launcher import Resources, SlurmConfig


def test_a_stage_has_the_resources_of_its_kind_over_the_default_ones():
    slurm = SlurmConfig(
        default=Resources(memory="8G", gpus=1, setup=("module load cuda",)),
        data=Resources(gpus=0),
        train=Resources(memory="64G", setup=("ulimit -l unlimited",)),
    )
    both = ("module load cuda", "ulimit -l unlimited")
    assert slurm.resources("train") == Resources(memory="64G", gpus=1, setup=both)
    assert slurm.resources("corpus") == Resources(memory="8G", gpus=0, setup=both[:1])
