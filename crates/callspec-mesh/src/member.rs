//! A node's membership of its mesh: its name, and its way to the control plane.

use crate::plane::Planes;
use crate::reporter::Reporter;

pub(crate) struct Member {
    pub(crate) id: String,
    pub(crate) planes: Planes,
    pub(crate) reporter: Reporter,
}
