//! Loads cluster credentials from the permitted sources.

use std::env;
use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::Error;

/// Loads the client config from `kubeconfig`, else from `KUBECONFIG`, else from the pod's service account. Returns
/// `None` if none of them is set.
///
/// `~/.kube/config` is never loaded implicitly, because on a workstation it usually holds administrator credentials.
pub async fn load_credentials(kubeconfig: Option<&Path>) -> Result<Option<kube::Config>, Error> {
    let is_set = |variable| env::var_os(variable).is_some_and(|value| !value.is_empty());
    let has_service_account = || Path::new("/var/run/secrets/kubernetes.io/serviceaccount/token").exists();
    let (origin, file) = match kubeconfig {
        Some(path) => (path.display().to_string(), Kubeconfig::read_from(path).map(Some)),
        None if is_set("KUBECONFIG") => ("KUBECONFIG".into(), Kubeconfig::from_env()),
        None if is_set("KUBERNETES_SERVICE_HOST") && has_service_account() => {
            ("the pod's service account".into(), Ok(None))
        }
        None => return Ok(None),
    };
    let config = async {
        let mut config = match file? {
            Some(file) => kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?,
            None => kube::Config::incluster()?,
        };
        // kube's default of 15 retries would add load to an overloaded API server, and could repeat a write.
        config.default_retry = false;
        // Default a proxy URL without a scheme to HTTP, as curl and kubectl do.
        if let Some(proxy) = config.proxy_url.as_mut().filter(|proxy| proxy.scheme().is_none()) {
            *proxy = format!("http://{proxy}").parse()?;
        }
        Ok(Some(config))
    };
    config.await.map_err(|source| Error::Credentials { origin, source })
}
