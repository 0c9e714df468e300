from pipeline.cluster.graph import Node
from pipeline.cluster.slurm import SlurmJob
from pipeline.cluster.submission import not_queued


def test_a_job_that_waits_for_a_failed_one_is_queued_again_and_no_other():
    nodes = [
        Node("pool", (), None),
        Node("train@bad-0", (), "has not run yet"),
        Node("train@good-0", (), "has not run yet"),
        Node("spectra@bad-0", ("train@bad-0",), "has not run yet"),
        Node("spectra@good-0", ("train@good-0",), "has not run yet"),
        Node("compare", ("spectra@bad-0", "spectra@good-0"), "has not run yet"),
    ]
    jobs = [SlurmJob("1", "train@good-0", "RUNNING", "None")] + [
        SlurmJob(str(id_), node.name, "PENDING", "Dependency")
        for id_, node in enumerate(nodes[3:], start=2)
    ]
    again = [node.name for node in not_queued(nodes, jobs)]
    assert again == ["train@bad-0", "spectra@bad-0", "compare"]
