//! The manager on a simulated machine, through its JSON requests.

mod drives;
mod hostile;
mod metrics;
mod power_cuts;
mod rig;
mod tenants;
mod volumes;
