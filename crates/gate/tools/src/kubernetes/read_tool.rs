//! The tool that reads the target of an incident. It has no access to the API writer.

use async_trait::async_trait;
use serde_json::Value;
use understudy_gate_engine::{Tool, ToolCall, ToolError, ToolSpec};
use understudy_kube_read::{ClusterObject, ClusterReader, get_workload};

use super::lookup::map_read_error;
use super::specs::build_read_spec;

pub struct KubernetesReadTool {
    spec: ToolSpec,
    reader: ClusterReader,
}

impl KubernetesReadTool {
    pub fn new(reader: ClusterReader) -> Self {
        Self { spec: build_read_spec(), reader }
    }
}

#[async_trait]
impl Tool for KubernetesReadTool {
    fn get_spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn execute_read(&self, call: &ToolCall) -> Result<Value, ToolError> {
        let incident_target = call
            .incident_target
            .as_ref()
            .ok_or_else(|| ToolError::Invalid("the call's context must identify an incident with a target".into()))?;
        let mut object = get_workload(&self.reader, incident_target)
            .await
            .map_err(map_read_error)?
            .map_or_default(ClusterObject::into_json);
        understudy_redact::redact_object(&mut object);
        Ok(object)
    }
}
