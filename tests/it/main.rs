//! Every test that goes through the public API, in one binary.

mod attach;
mod attach_http;
mod attach_services;
mod batch;
mod breaker;
mod cli;
mod consumer;
mod diagnose;
mod dynamodb;
mod envelope;
mod examples;
mod fleet;
mod invoker;
mod limits;
mod loops;
mod manifest;
mod ministack;
mod patterns;
mod properties;
mod redrive;
mod retry;
mod router;
mod rules;
mod samples;
#[path = "../scenario/mod.rs"]
mod scenario;
mod scenarios;
mod scope;
mod settings;
mod sharing;
mod sight;
mod sim;
mod sinks;
mod support;
mod tower;
mod trace;
