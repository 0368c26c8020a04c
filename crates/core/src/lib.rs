//! Internal to Lockstep: the device interface, model graphs and the scheduler.
