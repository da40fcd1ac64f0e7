//! Maps column titles to column kinds, and looks up the cells of a row by kind.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ColumnKind {
    Incident,
    Fix,
    /// Parsed as the action only if the `Fix` cell is empty. Otherwise it is searched for steps that `Fix` omits.
    Comment,
    Namespace,
    Workload,
    Node,
    Cluster,
    Date,
    Time,
    TimeZone,
    Author,
    Replicas,
    Revision,
    Image,
    /// Identifies the scorer's own output, which resembles notes but also lists automated actions.
    ScorerOutput,
}

/// The accepted titles of each kind, in lowercase without spaces or punctuation. If a row has two columns of one kind,
/// the title that is listed first takes priority.
const COLUMN_TITLES: [(ColumnKind, &str); 15] = [
    (ColumnKind::Incident, "incidentid incident id"),
    (
        ColumnKind::Fix,
        "whatfixedit fix fixed actiontaken action resolution remediation mitigation whatwedid whatwasdone whatidid \
         howresolved howitwasfixed solution resolutionnotes resolutionnote actionkind humanaction kind",
    ),
    (ColumnKind::Comment, "notes note comment comments"),
    (ColumnKind::Namespace, "namespace ns"),
    (ColumnKind::Workload, "workload deployment statefulset daemonset target service app application"),
    (ColumnKind::Node, "node"),
    (ColumnKind::Cluster, "cluster environment env"),
    (ColumnKind::Date, "date day"),
    (ColumnKind::Time, "fixedat actedat at time when timestamp datetime resolvedat resolved startedat started"),
    (ColumnKind::TimeZone, "timezone zone tz"),
    (ColumnKind::Author, "author who by oncall fixedby resolvedby responder engineer actor user"),
    (ColumnKind::Replicas, "replicas replicacount"),
    (ColumnKind::Revision, "revision"),
    (ColumnKind::Image, "image"),
    (ColumnKind::ScorerOutput, "actorclass verdict"),
];

/// A recognized column title.
#[derive(Debug, Clone)]
pub struct ColumnTitle {
    column: ColumnKind,
    priority: usize,
    /// The time zone in the title, as in `Time (UTC)` or `time_utc`.
    time_zone: Option<String>,
}

impl ColumnTitle {
    pub fn parse(text: &str) -> Option<Self> {
        let (name, parenthetical) = text.split_once(['(', '[']).unwrap_or((text, ""));
        let name: String =
            name.chars().filter(char::is_ascii_alphanumeric).map(|character| character.to_ascii_lowercase()).collect();
        let (name, time_zone) = match name.strip_suffix("utc") {
            Some(name) => (name, "UTC"),
            None => (&*name, parenthetical.trim().trim_end_matches([')', ']'])),
        };
        let time_zone = super::timestamp::parse_utc_offset(time_zone).map(|_| time_zone.to_owned());
        COLUMN_TITLES.iter().find_map(|(column, titles)| {
            Some(Self {
                column: *column,
                priority: titles.split(' ').position(|title| title == name)?,
                time_zone: time_zone.clone(),
            })
        })
    }

    pub fn is_free_text(&self) -> bool {
        matches!(self.column, ColumnKind::Fix | ColumnKind::Comment)
    }
}

/// Returns true if `titles` include an action column and the columns that identify an incident.
pub fn is_notes_header<'a>(titles: impl Iterator<Item = &'a ColumnTitle>) -> bool {
    let columns: Vec<ColumnKind> = titles.map(|title| title.column).collect();
    list_missing_columns(&columns).is_empty() && !columns.contains(&ColumnKind::ScorerOutput)
}

/// Describes the required column that `titles` lack. Returns `None` unless exactly one is missing, and for scorer
/// output.
pub fn describe_missing_column<'a>(titles: impl Iterator<Item = &'a ColumnTitle>) -> Option<&'static str> {
    let columns: Vec<ColumnKind> = titles.map(|title| title.column).collect();
    match list_missing_columns(&columns)[..] {
        [only_problem] if !columns.contains(&ColumnKind::ScorerOutput) => Some(only_problem),
        _ => None,
    }
}

fn list_missing_columns(columns: &[ColumnKind]) -> Vec<&'static str> {
    let has_any_column = |expected: &[ColumnKind]| expected.iter().any(|column| columns.contains(column));
    let action_problem = "no action column; add one titled `action`, `fix` or `resolution`";
    let subject_problem = match (
        has_any_column(&[ColumnKind::Workload, ColumnKind::Node]),
        has_any_column(&[ColumnKind::Date, ColumnKind::Time]),
    ) {
        (true, true) => None,
        (true, false) => Some("no time column; add one titled `time (UTC)` or `date`, or one titled `incident_id`"),
        (false, true) => Some("no workload column; add one titled `workload` or `node`, or one titled `incident_id`"),
        (false, false) => Some("no incident column; add one titled `incident_id`, or `workload` and `time (UTC)`"),
    };
    let action_problem = (!has_any_column(&[ColumnKind::Fix, ColumnKind::Comment])).then_some(action_problem);
    action_problem.into_iter().chain(subject_problem.filter(|_| !has_any_column(&[ColumnKind::Incident]))).collect()
}

/// The non-empty cells of a row, each with its column title.
#[derive(Debug)]
pub struct NoteRow(Vec<(ColumnTitle, String)>);

impl NoteRow {
    pub fn new<'a>(cells: impl Iterator<Item = (ColumnTitle, &'a str)>) -> Self {
        let non_empty_cells = cells.filter(|(_, cell)| !cell.trim().is_empty());
        Self(non_empty_cells.map(|(title, cell)| (title, cell.trim().into())).collect())
    }

    pub fn is_blank(&self) -> bool {
        self.0.is_empty()
    }

    fn find_cell(&self, column: ColumnKind) -> Option<&(ColumnTitle, String)> {
        self.0.iter().filter(|(title, _)| title.column == column).min_by_key(|(title, _)| title.priority)
    }

    pub fn get(&self, column: ColumnKind) -> Option<&str> {
        self.find_cell(column).map(|(_, cell)| cell.as_str())
    }

    pub fn get_free_texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(title, _)| title.is_free_text()).map(|(_, cell)| cell.as_str())
    }

    /// Returns the combined text of the date and time cells, and the time zone from the zone column or a column title.
    pub fn get_timestamp_text(&self) -> Option<(String, Option<&str>)> {
        let (date, time) = (self.find_cell(ColumnKind::Date), self.find_cell(ColumnKind::Time));
        let time_zone = self
            .get(ColumnKind::TimeZone)
            .or(time.into_iter().chain(date).find_map(|(title, _)| title.time_zone.as_deref()));
        let is_time_of_day = |text: &str| text.find(':').is_some_and(|colon_offset| colon_offset <= 2);
        let text = match (date, time) {
            (Some((_, date)), Some((_, time))) if is_time_of_day(time) => format!("{date} {time}"),
            _ => time.or(date)?.1.clone(),
        };
        Some((text, time_zone))
    }
}
