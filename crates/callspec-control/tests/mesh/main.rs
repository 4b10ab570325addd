//! Nodes and planes together, over real sockets.

mod agents;
mod calls;
mod durability;
mod limits;
mod python;
mod replicas;
mod rig;
mod runs;
mod safety;
