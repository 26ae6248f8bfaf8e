//! A PJRT plugin that runs JAX on xlift.
