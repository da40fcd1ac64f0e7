//! Finds secrets by their format, or by the command or URL that contains them.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::bytes::Regex;

use super::byte_regex::compile_regex;
use crate::diagnostics::{is_error_word, is_status_or_reference};

/// A regex whose last matching group is the secret. It is compiled only when a text first contains one of `keywords`,
/// so an idle runner compiles none.
struct SecretPattern {
    keywords: &'static [&'static str],
    regex: LazyLock<Regex>,
}

macro_rules! secret_pattern {
    ($keywords:expr, $pattern:expr) => {
        SecretPattern { keywords: &$keywords, regex: LazyLock::new(|| compile_regex($pattern)) }
    };
}

static SECRET_PATTERNS: [SecretPattern; 27] = [
    // Either end of a private key may be missing from a truncated log.
    secret_pattern!(["PRIVATE KEY"], r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|\z))"),
    secret_pattern!(
        ["PRIVATE KEY"],
        r"((?:[A-Za-z0-9+/=]{16,}\s+)+(?:[A-Za-z0-9+/=]+\s+)?-----END [A-Z ]*PRIVATE KEY-----)"
    ),
    secret_pattern!(["://"], r#"://[^\s/:@"']*:([^\s"']+)@"#),
    secret_pattern!(["://"], r"://([A-Za-z0-9_-]{20,})@"),
    secret_pattern!(["@tcp(", "@unix("], r"\w:([^\s:]+)@(?:tcp|unix)\("),
    // Matches a connection string without a scheme, then Oracle's format. An image digest is excluded, because it has
    // letters after `@sha256:`.
    secret_pattern!(["@"], r#"\w[:/]([^\s:/@"']+)@(?://)?[\w.-]+:[0-9]{2,5}\b"#),
    secret_pattern!(
        ["oracle:", "sqlplus", "sqlldr", "expdp", "impdp", "rman ", "userid="],
        r#"(?:oracle:\w+:|userid=|\b(?:sqlplus|sqlldr|expdp|impdp|rman)\b[^\n]{0,80}?[\s"'])[\w$]+/("[^"\n]+"|[^\s@"']+)"#
    ),
    // Matches a line of `.pgpass`.
    secret_pattern!([":5432:", ":*:"], r"(?m)^[^\s:]+:(?:5432|\*):[^\s:]+:[^\s:]+:(\S+)\r?$"),
    secret_pattern!(["earer", "EARER"], r"(?i)\bbearer\s+([a-z0-9._~+/=-]{16,}|[a-z._~+/-]*[0-9][a-z0-9._~+/=-]{4,})"),
    secret_pattern!(["eyJ"], r"(eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{4,}\.[A-Za-z0-9_-]*)"),
    secret_pattern!(
        [
            "AKIA", "ASIA", "AIza", "ya29.", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_", "glpat-", "glsa_",
            "xox", "xapp-", "k_live", "k_test", "sk-", "hf_", "npm_", "hvs.", "SG.", "whsec_"
        ],
        r"(?x)\b( (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,} | ya29\.[\w.-]{20,} | gh[pousr]_\w{20,} | github_pat_\w{20,}
            | glpat-[\w-]{16,} | glsa_\w{20,} | (?:xox[a-z]|xapp)-[\w-]{10,} | (?:[sr]k_(?:live|test)|whsec)_\w{10,}
            | sk-(?:proj|ant|svcacct|admin|or|live|test)-[\w-]{16,} | sk-\w{20,}[\w-]* | (?:hf|npm)_[A-Za-z0-9]{30,}
            | hvs\.[\w-]{20,} | SG\.[\w-]{16,}\.[\w-]{16,} )"
    ),
    // A webhook URL is a credential, because it is sufficient to post to the webhook.
    secret_pattern!(
        ["hook", "hc-ping.com", "pagerduty.com"],
        r"(?x) (?: hooks\.(?:slack|zapier)\.com/[a-z]+ | discord(?:app)?\.com/api/webhooks | office(?:365)?\.com/webhook\w*
            | hc-ping\.com | pagerduty\.com/integration ) / ([\w/@-]+)"
    ),
    secret_pattern!(
        ["hook", "Hook"],
        r"(?i)/\w*hooks?/(?:[\w@.-]{1,40}/){0,4}?([a-z0-9]{16,}|[0-9a-f]{8}-[0-9a-f-]{27})"
    ),
    secret_pattern!(
        ["curl", "mysql", "mariadb", "redis-cli"],
        // Arguments are separated by spaces, or by the list syntax of JSON, YAML or Python.
        r#"(?x) \bcurl\b [^\n]{0,200}? [\s"'] (?:-u|--user) [\s"',\\-]+ [^\s:]+ : ([^\s"']+)
            | \b(?:mysql|mariadb)\w* (?: [\s"'][^\n]{0,200}? | (?:\n[^\n]{0,80}){1,8}? )?? [\s"'] -p ([^\s"'-][^\s"']*)
            | \bredis-cli\b (?: [^\n]{0,200}? | (?:\n[^\n]{0,80}){1,8}? ) [\s"'] -a [\s"',\\] [\s"',\\-]* ([^\s"']+)"#
    ),
    secret_pattern!(
        ["requirepass", "masterauth", "bindpw", "rootpw", "IDENTIFIED", "assword '", "PASSWORD '"],
        r"(?i)(?:requirepass|masterauth|bindpw|rootpw)[ \t]+(\S+)|(?:identified by|password) '([^'\n]+)'"
    ),
    // In a sentence, only a digit or the length distinguishes a secret from an ordinary word.
    secret_pattern!(
        [
            "assword",
            "PASSWORD",
            "asswd",
            "assphrase",
            "oken is",
            "oken was",
            "ey is",
            "ey was",
            "pi key",
            "PI key",
            "PI Key"
        ],
        r#"(?ix) (?: (?:password|passwd|passphrase|api\ key) (?:\ (?:is|was|set\ to|changed\ to|for\ \S+:))? :? | (?:token|key)\ (?:is|was) )
            [\ \t]+ ["']? ( [^\s0-9"']*[0-9][^\s"']{3,} | [^\s"']{4,}[0-9][^\s"']* )"#
    ),
    secret_pattern!(
        ["oken", "TOKEN", "_key", "_KEY", "s key", "t key"],
        r#"(?i)(?:token|(?:access|secret|api)[ _]key):?[ \t]+["']?([a-z0-9+_]{16,}[^\s"']*)|routing_key\W{1,4}([a-z0-9]{32})\b"#
    ),
    secret_pattern!(["assword:", "PASSWORD:"], r"(?im)password:[ \t]*\r?\n[ \t]+([^\s:]+)[ \t]*\r?$"),
    secret_pattern!(["key=", "code=", "/bot"], r"[?&](?:key|code)=([\w%=/+-]{16,})|/bot[0-9]+:([\w-]{30,})"),
    secret_pattern!(["Basic "], r"\bBasic ([A-Za-z0-9+/]{8,}=+|[A-Za-z]*[0-9][A-Za-z0-9+/]{8,})"),
    secret_pattern!(
        ["login", "sshpass", "mongo"],
        r#"(?x) (?: (?:docker|podman|registry|az|oc) [\ "',]+ login | sshpass | \bmongo(?:sh|dump|restore)?\b )
            (?:[\ "'][^\n]{0,200}?)?? [\ "'] -p [\ "',]+ ([^\s"']+)"#
    ),
    secret_pattern!(
        ["ldap", "htpasswd", "vault login"],
        r#"(?x) \bldap[a-z]+ \ (?:[^\n]{0,200}?\ )?? -w \ + ["']? ([^\s"']+)
            | \bhtpasswd \ + (?: -[a-zA-Z]*b[a-zA-Z]* \ + [^\s-]\S* | -[a-zA-Z]*(?:nb|bn)[a-zA-Z]* ) \ + \S+ \ + ["']? ([^\s"']+)
            | \bvault\ login \ + ([^\s-]\S*[0-9]\S*)"#
    ),
    // Matches Redis's `AUTH` command, both as typed and as printed by `MONITOR`.
    secret_pattern!(["AUTH"], r#""AUTH"(?: "[^"\n]*")? "([^"\n]+)"|\bAUTH (?:[a-z]+ )?([A-Za-z]\S*[0-9]\S*)"#),
    // Matches a setter's argument. A getter's argument is only the name of a secret.
    secret_pattern!(
        ["(\"", "('"],
        r#"(?i)(?:\.|\bset\w{0,20}|\bwith\w{0,20})(?:password|secret_?key|token|api_?key)\(["']([^"'\n]+)["']\)"#
    ),
    // Numeric lists are excluded, because they are a model's token usage.
    secret_pattern!(["okens", "OKENS"], r#"(?i)tokens["']?[ \t]*[:=][ \t]*\[(["']?[a-z][\w-]{7,}[^\]\n]*)\]"#),
    // Matches an env value in Go's struct format, which the kubelet and the API server use in their errors.
    secret_pattern!(
        ["EnvVar{"],
        r#"EnvVar\{Name:[^,\s]+, ?Value:(?:\\*"(.*?)\\*", ?ValueFrom:|(.*?),ValueFrom:|(.*))"#
    ),
    // Matches an env value in an object that another program has printed as YAML or JSON.
    secret_pattern!(
        ["value"],
        r#"\bname\\?"?:\s*\\?"?[A-Z][A-Z0-9_]*\\?"?(?:,\s*\\?"value\\?":\s*(?:\\"(.*?)\\"|"((?:[^"\\]|\\.)*)")|\r?\n\s*value: +([^\r\n]+))"#
    ),
];

/// Rejects in a single pass most texts that no element of [`SECRET_PATTERNS`] can match.
static KEYWORD_PREFILTER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::new(SECRET_PATTERNS.iter().flat_map(|pattern| pattern.keywords)).expect("the keyword list is small")
});

/// Returns the byte ranges of the secrets in `text` that match one of [`SECRET_PATTERNS`].
pub(super) fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let (mut secrets, patterns) =
        (Vec::new(), if KEYWORD_PREFILTER.is_match(text) { &SECRET_PATTERNS[..] } else { &[] });
    for pattern in patterns.iter().filter(|pattern| pattern.keywords.iter().any(|keyword| text.contains(keyword))) {
        let groups = pattern.regex.captures_iter(text.as_bytes());
        secrets.extend(groups.filter_map(|groups| Some(groups.iter().flatten().last()?.range())));
    }
    // Exclude matches that are ordinary words, as in `requirepass is not set`.
    let is_prose = |secret: &Range<usize>| {
        let follows_space = text.get(..secret.start).is_some_and(|preceding_text| preceding_text.ends_with(' '));
        follows_space
            && text.get(secret.clone()).is_some_and(|value| is_error_word(value) || is_status_or_reference(value))
    };
    secrets.retain(|secret| !is_prose(secret));
    secrets
}
