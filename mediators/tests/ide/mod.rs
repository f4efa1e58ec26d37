//! The IDE mediator, between a mock guest and a simulated controller.

mod hostile;
