//! Integration tests for `understudy-gitops`.

mod clones;
mod environments;
mod helm;
mod kustomize;
mod pull_requests;
mod raw_manifests;
mod support;
