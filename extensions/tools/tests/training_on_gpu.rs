//! The two extensions together.

#[path = "../../mpi/tests/ranks/training.rs"]
#[allow(dead_code, reason = "the MPI crate's tests use the rest")]
mod training;

use training::{Run, matches_one_process, mpirun};

#[test]
fn two_ranks_train_a_graph_on_the_gpu_as_one_process_does() {
    mpirun::on_ranks(2, |world| matches_one_process(world, &opsmith_gpu::device()?, Run::Graph));
}
