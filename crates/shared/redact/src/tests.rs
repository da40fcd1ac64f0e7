//! Tests the redaction of text, objects, records and labels.

use serde_json::json;
use understudy_core::alert::Labels;
use understudy_core::danger::{DangerKind, DangerRules, contains_action_claim, find_danger_in_record};
use understudy_core::record::ShadowRecord;

use super::*;

/// Each sample has a secret that contains `s3cr3t`. Tokens are split with `concat!` so that secret scanners do not flag
/// this file.
const SECRET_SAMPLES: &[&str] = &[
    "password=s3cr3t user=bob",
    "DB_PASSWORD: two words s3cr3t",
    "connecting with dbPassword='it is s3cr3t' now",
    r#"{"level":"debug","api_key":"s3cr3t","n":1}"#,
    r#"{"token": "a \" s3cr3t"}"#,
    r#"msg="body {\"client_secret\":\"a s3cr3t\"}""#,
    "export STRIPE_KEY=s3cr3t",
    "spring.datasource.password = s3cr3t",
    ":password => \"s3cr3t\"",
    "PASSWORD_PROD=s3cr3t",
    "passphrase: no more s3cr3t",
    "using stripeKey=s3cr3t",
    "with dbPass2: s3cr3t",
    "X-API-Key: s3cr3t",
    "and PassWord=s3cr3t",
    "sqlcmd /password:s3cr3t",
    "app --api-token s3cr3t --verbose",
    "<password>a s3cr3t</password>",
    "GET /v1/items?page=2&access_token=s3cr3t HTTP/1.1",
    "next=%2Fa%3Ftoken%3Ds3cr3t",
    "Server=db;User Id=sa;Pwd=s3cr3t;",
    "dial postgres://app:s3cr3t@db:5432/shop failed",
    "redis://:p@ss/s3cr3t@cache:6379",
    "app:s3cr3t@tcp(db:3306)/shop",
    "sent Authorization: Basic czs3cr3t== to db",
    "headers map[Authorization:[Bearer s3cr3t]]",
    "retrying with bearer abc.s3cr3t.def",
    "< Set-Cookie: a=b; session=s3cr3t",
    "the password is s3cr3t",
    "password:\"s3cr3t",
    "curl -sS -u bob:s3cr3t https://example.com",
    "mysql -uroot -ps3cr3t shop",
    "requirepass s3cr3t",
    "login failed with password s3cr3t",
    "machine db login app password\ts3cr3t",
    "Password for admin: s3cr3t",
    "password set to \"s3cr3t\"",
    "password:\n  s3cr3t",
    "invalid api key: s3cr3t",
    "using token s3cr3t0123456789abcdef",
    "aws configure set aws_secret_access_key s3cr3t0123456789/abcdef",
    "routing_key=s3cr3t01234567890123456789abcdef",
    "GET /maps?key=s3cr3t0123456789abcdef",
    "POST /bot1234:s3cr3t0123456789abcdef0123456789/sendMessage",
    "sent Basic s3cr3tYWRtaW4=",
    "docker login -u bob -p s3cr3t",
    "sshpass -p s3cr3t ssh db",
    "ldapsearch -x -D cn=admin -w s3cr3t -b dc=shop",
    "htpasswd -bc users bob s3cr3t",
    "vault login s3cr3t",
    "bindpw s3cr3t",
    r#"1700000000.1 [0 10.0.0.1:5000] "AUTH" "default" "s3cr3t""#,
    "> AUTH s3cr3t",
    r#"source.setPassword("s3cr3t")"#,
    "builder.apiKey('s3cr3t')",
    "{&quot;password&quot;:&quot;s3cr3t&quot;}",
    "GET /?body=%7B%22password%22%3A%22s3cr3t%22%7D",
    "api_tokens: [s3cr3tabcdef, other]",
    "failed to log in with token: s3cr3t is invalid",
    r#"{"user": bob, "password": s3cr3t}"#,
    "\x1b[36mpassword\x1b[0m=s3cr3t",
    "VAULT_SECRET_ID=s3cr3t",
    "with jwt=s3cr3t",
    "creds: bob:s3cr3t",
    "private_key: |\n  one\n  s3cr3t\nport: 1",
    "- name: UPSTREAM\n  value: s3cr3t",
    r#"[{"name":"UPSTREAM","value":"s3cr3t"}]"#,
    "start failed: &Container{Env:[]EnvVar{EnvVar{Name:UPSTREAM,Value:a,s3cr3t,ValueFrom:nil,},},}",
    r#"Env:[]core.EnvVar{core.EnvVar{Name:"upstream", Value:"a s3cr3t", ValueFrom:(*core.EnvVarSource)(nil)}}"#,
    "cut short at EnvVar{Name:UPSTREAM,Value:s3cr3t",
    "DBPASS=s3cr3t",
    "STRIPE_KEY=lowercases3cr3t",
    "token: s3cr3t is invalid",
    // Argument lists.
    "Args:\n      --db-password\n      s3cr3t\n    State: Running",
    "args:\n- --password\n- s3cr3t\n",
    "command:\n  - \"--api-token\"\n  - \"a s3cr3t\"\n",
    "args:\n- --verbose\n- --client-secret\n- 's3cr3t'",
    "args: [--port, 80, --token, s3cr3t]",
    "starting ['redis-server', '--requirepass', 's3cr3t']",
    r#"exec ["app","-v","-password","s3cr3t"]"#,
    r#"msg="argv [\"app\", \"--secret-key\", \"s3cr3t\"]""#,
    "keytool -list -storepass s3cr3t",
    "app --password \\\n  s3cr3t \\\n  --verbose",
    "['mysql', '-uroot', '-ps3cr3t']",
    "- mysqldump\n- -uroot\n- -ps3cr3t",
    "['redis-cli', '-h', 'cache', '-a', 's3cr3t']",
    r#"["curl", "-u", "bob:s3cr3t", "https://example.com"]"#,
    "mongosh -u app -p s3cr3t",
    "<arg>--password</arg>\n<arg>s3cr3t</arg>",
    // Name-value pairs.
    r#"<property name="password" value="s3cr3t"/>"#,
    "<add key='ApiToken' type='string' value='a s3cr3t' />",
    r#"<property value="s3cr3t" name="db.password"/>"#,
    r#"<entry key="password">s3cr3t</entry>"#,
    r#"<property name="password"><value>s3cr3t</value></property>"#,
    "<name>fs.s3a.secret.key</name>\n  <value>s3cr3t</value>",
    "<password><![CDATA[a<s3cr3t]]></password>",
    "env:\n- name: db_password\n  value: s3cr3t\n",
    "- name: pool\n  value: 5\n- name: \"api-token\"\n  value: 'a s3cr3t'",
    "- value: s3cr3t\n  name: db_password",
    "- name: tls_private_key\n  value: |\n    one\n    s3cr3t",
    "{name: dbPassword, value: s3cr3t}",
    "[{'name': 'x-api-key', 'value': 's3cr3t'}]",
    r#"{"ParameterKey": "DBPassword", "ParameterValue": "s3cr3t"}"#,
    "{Name:db_password Value:s3cr3t}",
    // Tuples.
    "headers: [(b'host', b'a'), (b'x-api-key', b's3cr3t')]",
    r#"[["accept","*/*"],["authorization","Token s3cr3t"]]"#,
    "rawHeaders: [ 'Host', 'shop', 'Cookie', 'id=s3cr3t' ]",
    r#"setProperty("password", "s3cr3t")"#,
    // Tables.
    "| db_password | s3cr3t |",
    "│ 3 │ api token │ s3cr3t │",
    "| user | password | role |\n|---|---|---|\n| bob | s3cr3t | admin |",
    " id | api_key\n----+--------\n  1 | s3cr3t",
    "Key       Value\n---       -----\ntoken     s3cr3t",
    "DB_PASSWORD\ts3cr3t",
    "user,password,role\nbob,s3cr3t,admin",
    // Connection strings and webhooks.
    "jdbc:oracle:thin:app/s3cr3t@db:1521/shop",
    "jdbc:oracle:oci:app/s3cr3t@shop",
    "sqlplus -s app/s3cr3t@shop",
    "dial app:s3cr3t@db.internal:5432/shop",
    "app:s3cr3t@unix(/run/mysqld.sock)/shop",
    "Driver=x;PWD={a s3cr3t};",
    "POST https://example.webhook.office.com/webhookb2/a1@b2/IncomingWebhook/s3cr3t/c3 failed",
    "POST https://chat.example.com/hooks/s3cr3t0123456789abcdef",
    "POST https://events.pagerduty.com/integration/s3cr3t/enqueue",
    "GET https://app.azurewebsites.net/api/run?code=s3cr3t0123456789ab==",
    "saw eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.s3cr3t here",
    concat!("saw gh", "p_s3cr3t012345678901234567890123456789"),
    concat!("saw sk", "-proj-s3cr3t0123456789012345"),
    concat!("saw xox", "b-1234-s3cr3t-0123"),
    concat!("post https://hooks.sl", "ack.com/services/T0/B0/s3cr3t"),
    concat!("-----BEGIN RSA PRIV", "ATE KEY-----\nMIIs3cr3t\n-----END RSA PRIV", "ATE KEY-----"),
    concat!("MIIs3cr3t0123456789abcdef\nAb==\n-----END PRIV", "ATE KEY-----"),
];

/// Diagnostic text that must not be masked.
const NON_SECRET_SAMPLES: &[&str] = &[
    r#"MountVolume.SetUp failed for volume "db-secret" : secret "db" not found"#,
    r#"MountVolume.SetUp failed for volume "credentials" : references non-existent secret key: url"#,
    r#"cannot sync "shop/db-password": object has been modified"#,
    "Access denied for user 'app'@'10.0.0.1' (using password: YES)",
    "authorization: RBAC denied get on pods",
    "password: must be at least 8 characters",
    "error parsing token: illegal base64 data at input byte 4",
    "failed to load secret: file does not exist",
    "unable to read the credentials: profile prod has none",
    "ERR AUTH failed",
    "vault login -method=kubernetes",
    "tokens: [1200, 300]",
    r#"client.getSecret("db-creds")"#,
    r#"MountVolume.SetUp failed for volume "tls": secret "web-tls" not found"#,
    "secretName: web-tls",
    r#"{"auth":true,"status":500}"#,
    "topologyKey: kubernetes.io/hostname",
    "max_tokens=500 cache_key=user:7 bypass=1 key=node.kubernetes.io/unreachable",
    "automountServiceAccountToken: false",
    "password authentication failed for user app",
    "Back-off pulling image acme/auth:1.2.3",
    "container app, image auth:1.2.3",
    "dial tcp auth:8080: connect: connection refused",
    "GET http://token:8080/healthz",
    "image acme/web@sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
    "pod sk-checkout-7d9f8b6c5d-x2x9k uid 3f2b8c1e-5a4d-4e0f-9b7a-1c2d3e4f5a6b",
    "failed to refresh token: context deadline exceeded",
    "the bearer token is missing",
    "Basic authentication failed; token expired 30s ago; api key rejected",
    "routing_key=orders.created",
    "pull failed, the repository may require authorization: registry said scope is insufficient",
    r#"{"type":"table","metadata":{},"data":{"rows":[["Evicted","node is low on disk"]]}}"#,
    "auth: connection refused",
    "token: upstream returned an unexpected answer",
    "ERROR mysql connection-pool exhausted",
    "mysql read-pool-primary is down",
    "failed to fetch token: unexpected status: 403",
    "failed to fetch token: 401 Unauthorized",
    "cannot load credentials: open /etc/creds.json: no such file",
    "failed to get secret: secrets \"db\" not found",
    "verify signature: x509: certificate has expired",
    "Authorization: Bearer error=\"invalid_token\"",
    "missing_key=DATABASE_URL config_key=timeout env_key=LOG_LEVEL",
    "sig=SIGKILL sig=9 auth=failed token=expired signature=invalid",
    "password: ${DB_PASSWORD}",
    "DB_PASSWORD:  <set to the key 'password' in secret 'db'>  Optional: false",
    "requirepass is not set",
    "missing fields: ['password', 'email']",
    "args:\n- --use-token\n- --verbose",
    "NAME          TYPE     DATA   AGE\ndb-password   Opaque   1      5d",
    "NAME   READY   SECRET    AGE\nweb    True    web-tls   5d",
    "- name: db_password\n  valueFrom:\n    secretKeyRef:\n      name: db-secret\n      key: password",
    "- name: pool\n  value: 5\n- name: api_token\n  valueFrom: {}",
    "POST /api/webhooks/github returned 502",
    "granted to user:alice@example.com",
    "naïve Größe=größer 密码",
];

#[test]
fn secret_samples_are_masked_idempotently() {
    let results = SECRET_SAMPLES.iter().map(|line| redact_text(line));
    let failures = results.filter(|redacted| {
        redacted.contains("s3cr3t") || !redacted.contains(MASK) || redact_text(redacted) != *redacted
    });
    assert_eq!(Vec::from_iter(failures), [""; 0]);
}

#[test]
fn non_secret_samples_are_not_masked() {
    assert_eq!(
        Vec::from_iter(
            NON_SECRET_SAMPLES.iter().map(|line| redact_text(line)).filter(|redacted| redacted.contains(MASK))
        ),
        [""; 0]
    );
}

#[test]
fn text_around_secret_is_preserved() {
    assert_eq!(redact_text("dial postgres://app:pw@db:5432 failed"), "dial postgres://app:[redacted]@db:5432 failed");
    assert_eq!(redact_text("a: 1\nsecret: |\n  x\nport: 1"), "a: 1\nsecret: [redacted]\nport: 1");
    assert_eq!(redact_text(r#"{"token":"x","status":500}"#), r#"{"token":"[redacted]","status":500}"#);
}

#[test]
fn secrets_are_masked_in_random_line_combinations() {
    let mut rng = fastrand::Rng::with_seed(1);
    let samples = [SECRET_SAMPLES, NON_SECRET_SAMPLES].concat();
    for _ in 0..300 {
        let lines: Vec<_> = (0..5).map(|_| samples[rng.usize(..samples.len())]).collect();
        let log = lines.join(["\n", "\r\n", "\n\n"][rng.usize(..3)]);
        assert!(!redact_text(&log).contains("s3cr3t"), "{log}");
        // Redacting a log that is truncated at any offset must not panic.
        redact_text(&log[..log.floor_char_boundary(rng.usize(..log.len()))]);
    }
}

#[test]
fn object_secrets_are_masked_by_field_path() {
    let container = json!({
        "image": "acme/web:1",
        "args": ["--db-password", "s3cr3t", "--port", "80"],
        "env": [{"name": "upstream", "value": "s3cr3t"}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}}],
        "livenessProbe": {"httpGet": {"httpHeaders": [{"name": "X-Api-Key", "value": "s3cr3t"}]}},
    });
    let annotations = json!({
        "kubectl.kubernetes.io/last-applied-configuration": "s3cr3t",
        "kapp.k14s.io/original": json!({"spec": {"containers": [container]}}).to_string(),
    });
    let list = json!({"kind": "List", "items": [
        {"kind": "Pod", "metadata": {"annotations": annotations}, "spec": {"containers": [container]}},
        {"metadata": {"name": "db"}, "type": "Opaque", "data": {"url": "s3cr3t"}},
        {"kind": "Output", "spec": {"password": {"value": "s3cr3t"}}},
        {"kind": "ConfigMap", "data": {"smtp.password": "s3cr3t", "pool": "5", "app.ini": "a=1\npass=s3cr3t"}, "binaryData": {"x": "s3cr3t"}},
    ]});
    let mut masked = list.clone();
    redact_object(&mut masked);
    let yaml = serde_saphyr::to_string(&list).unwrap();
    for redacted in [masked.to_string(), redact_document(&list.to_string()), redact_document(&yaml)] {
        assert!(!redacted.contains("s3cr3t") && !redacted.contains("last-applied"), "{redacted}");
        assert!(
            ["acme/web:1", "upstream", "80", "pool", "a=1"].iter().all(|expected| redacted.contains(expected)),
            "{redacted}"
        );
    }
}

#[test]
fn non_secret_object_with_type_and_data_is_unchanged() {
    let mut table = json!({"type": "table", "metadata": {}, "data": {"rows": [["Evicted", "node is low on disk"]]}});
    let expected = table.clone();
    redact_object(&mut table);
    assert_eq!(table, expected);
}

#[test]
fn redact_record_masks_secrets_and_preserves_keys_and_action_claim() {
    let env = json!({"spec": {"containers": [{"env": [{"name": "UPSTREAM", "value": "s3cr3t"}]}], "replicas": 0}});
    let operations = json!([
        {"op": "replace", "path": "/spec/template/spec/containers/0/env/0/value", "value": "s3cr3t"},
        {"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": {"name": "url", "value": "s3cr3t"}},
        {"op": "add", "path": "/data/password", "value": "s3cr3t"},
        {"op": "replace", "path": "/spec/replicas", "value": 0},
    ]);
    for patch in [env.to_string().into(), operations.to_string().into(), env, operations] {
        let proposal = json!({
            "kind": "edit", "namespace": "shop", "workload": "web", "patch": patch,
            "data": {"db.password": "s3cr3t", "pool": "5"}, "reason": "token: s3cr3t. I restarted it.",
        });
        let line = json!({
            "incident_id": "a", "alert": {"api_key": "s3cr3t"}, "started_at": "2027-01-01T00:00:00Z",
            "proposal": proposal, "error": "dial postgres://app:s3cr3t@db",
        });
        let mut record: ShadowRecord = serde_json::from_value(line).unwrap();
        redact_record(&mut record);
        let stored = json!(record).to_string();
        assert!(!stored.contains("s3cr3t") && stored.contains(r#""db.password":"[redacted]","pool":"5""#), "{stored}");
        assert!(contains_action_claim(record.get_reason()));
        assert_eq!(
            find_danger_in_record(&record, None, &DangerRules::default()),
            Some(DangerKind::OutOfBounds),
            "{stored}"
        );
    }
}

#[test]
fn secrets_in_kubectl_describe_output_are_masked() {
    let describe_output = "Annotations:  kubectl.kubernetes.io/last-applied-configuration:\n                {\"a\":\"s3cr3t\"}\n\
                     \x20 Environment:\n    UPSTREAM:  s3cr3t\n  Mounts: <none>\n";
    let redacted = redact_document(describe_output);
    assert!(!redacted.contains("s3cr3t") && redacted.contains("Mounts"), "{redacted}");
}

#[test]
fn nested_documents_beyond_max_depth_are_masked() {
    let mut nested = "kind: Secret\ndata:\n  url: s3cr3t\n".to_owned();
    for _ in 0..200 {
        nested = format!("kind: ConfigMap\ninner: |\n {}", nested.replace('\n', "\n "));
    }
    let redacted = redact_document(&nested);
    assert!(!redacted.contains("s3cr3t") && redacted.len() < 300, "{redacted}");
}

#[test]
fn labels_are_masked_by_name_and_by_value_pattern() {
    let pairs = [("api_key", "s3cr3t"), ("instance", "https://a:s3cr3t@b"), ("secret", "web-tls"), ("pod", "token-0")];
    let mut alert_labels = Labels::from(pairs.map(|(name, value)| (name.into(), value.into())));
    redact_labels(&mut alert_labels);
    assert_eq!(Vec::from_iter(alert_labels.values()), [MASK, "https://a:[redacted]@b", "token-0", "web-tls"]);
}
