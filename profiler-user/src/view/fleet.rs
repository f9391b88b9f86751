//! One leak across workers, hosts and builds, so that it is shown once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::digest::{Digest, Finding};
use super::table::{Cell, Columns, Table};
use super::units;
use super::words::{self, escaped};
use crate::event::Leak;

const HOSTS_SHOWN: usize = 8;
const BUILDS_SHOWN: usize = 8;
const BUILD_ID_DIGITS: usize = 12;

/// Never empty. The one of most concern is first.
pub type Group<'a> = Vec<&'a Finding>;

/// Groups a leak that several processes share, or that reopens after a pause.
pub fn grouped<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Group<'a>> {
    let (mut groups, mut places) = (Vec::<Group>::new(), HashMap::new());
    for finding in findings {
        let leak = &finding.leak;
        let key = (
            finding.is_unresolved(),
            leak.kind,
            leak.finding_id.as_ref().ok_or((&leak.site, &leak.process.comm)),
        );
        let place = *places.entry(key).or_insert(groups.len());
        groups.resize_with(places.len(), Vec::new);
        groups[place].push(finding);
    }
    across_builds(groups)
}

/// A finding's id changes when its line moves, so those of different builds are matched by
/// function and file. Within one build, two lines of a function stay two leaks.
fn across_builds(groups: Vec<Group<'_>>) -> Vec<Group<'_>> {
    let (mut merged, mut places) =
        (Vec::<(Group, BTreeSet<String>)>::new(), HashMap::<_, Vec<usize>>::new());
    for group in groups {
        // Where the build is unknown, each host may have another.
        let origin = |it: &&Finding| build(&it.leak).unwrap_or_else(|| it.id.host.clone());
        let origins: BTreeSet<_> = group.iter().map(origin).collect();
        let Leak { process, kind, location, stack, .. } = &group[0].leak;
        let Some(location) = location else {
            merged.push((group, origins));
            continue;
        };
        let (unit, names) = (process.lasting_unit(), process.names());
        let container = names.service().map(|parts| parts.map(|it| it.map(str::to_owned)));
        let service = (unit, unit.is_none().then_some(&process.comm), container);
        let code = words::identity(stack.as_deref().unwrap_or_default(), location);
        let alike = places.entry((group[0].is_unresolved(), *kind, service, code)).or_default();
        match alike.iter().find(|&&place| merged[place].1.is_disjoint(&origins)) {
            Some(&place) => {
                merged[place].0.extend(group);
                merged[place].1.extend(origins);
            }
            None => {
                alike.push(merged.len());
                merged.push((group, origins));
            }
        }
    }
    merged.into_iter().map(|(group, _)| group).collect()
}

/// The image and the executable's build id, as far as they are known. An interpreter's build id
/// says nothing of its script.
fn build(leak: &Leak) -> Option<String> {
    let id = leak.build_id.as_ref().filter(|_| leak.script.is_none());
    let id = id.map(|id| format!("build {id:.BUILD_ID_DIGITS$}"));
    leak.process.image.clone().into_iter().chain(id).reduce(|image, id| format!("{image}, {id}"))
}

fn hosts<'a>(group: &[&'a Finding]) -> BTreeSet<&'a str> {
    group.iter().map(|finding| finding.id.host.as_str()).collect()
}

fn listed(hosts: &BTreeSet<&str>) -> String {
    let more =
        (hosts.len() > HOSTS_SHOWN).then(|| format!("and {} more", hosts.len() - HOSTS_SHOWN));
    let shown = hosts.iter().take(HOSTS_SHOWN).map(|host| escaped(host).into_owned());
    shown.chain(more).collect::<Vec<_>>().join(", ")
}

/// Which hosts and builds have it. Nothing for one build on the only host.
pub fn spread(digest: &Digest, group: &[&Finding]) -> Vec<String> {
    let mut builds = BTreeMap::<_, Group>::new();
    for finding in group {
        builds.entry((build(&finding.leak), &finding.leak.location)).or_default().push(finding);
    }
    let (own, all) = (hosts(group), digest.hosts.len());
    let mut sentences = Vec::new();
    if all > 1 {
        sentences.push(format!("On {} of {all} hosts: {}.", own.len(), listed(&own)));
    }
    if builds.len() == 1 && (all <= 1 || builds.keys().all(|(build, _)| build.is_none())) {
        return sentences;
    }
    for ((build, location), findings) in builds.iter().take(BUILDS_SHOWN) {
        let build = escaped(build.as_deref().unwrap_or("an unknown build"));
        let place = location.as_ref().filter(|_| builds.len() > 1);
        let place = place.map(|location| format!(", at {}", escaped(location))).unwrap_or_default();
        let on = (builds.len() > 1 && all > 1).then(|| format!(": {}", listed(&hosts(findings))));
        sentences.push(format!("In {build}{place}{}.", on.unwrap_or_default()));
    }
    if let more @ 1.. = builds.len().saturating_sub(BUILDS_SHOWN) {
        sentences.push(format!("In {}.", units::counted(more as u64, "more build")));
    }
    sentences
}

/// For programs: a row for each leak, however many processes have it.
pub fn table(digest: &Digest, limit: usize) -> Table {
    fn distinct(of: fn(&Finding) -> Option<&String>) -> impl Fn(&Group) -> Cell {
        move |group| {
            let values: BTreeSet<_> = group.iter().filter_map(|finding| of(finding)).collect();
            Cell::Lines(values.into_iter().map(|value| escaped(value).into()).collect())
        }
    }
    let processes = |group: &Group| group.iter().map(|it| &it.id).collect::<BTreeSet<_>>().len();
    Columns::<Group>::new()
        .add("kind", "", |group| Cell::text(words::kind(group[0].leak.kind)))
        .add("comm", "", |group| Cell::text(&group[0].leak.process.comm))
        .add("location", "", |group| Cell::maybe(group[0].leak.location.as_ref(), Cell::text))
        .add("unresolved", "", |group| Cell::Flag(group[0].is_unresolved()))
        .add("processes", "", move |group| Cell::Count(processes(group) as u64))
        .add("hosts", "", distinct(|it| Some(&it.id.host)))
        .add("images", "", distinct(|it| it.leak.process.image.as_ref()))
        .add("build_ids", "", distinct(|it| it.leak.build_id.as_ref()))
        .add("finding_ids", "", distinct(|it| it.leak.finding_id.as_ref()))
        .table(&grouped(digest.findings.leaks()), limit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Body, Event};
    use crate::view::samples::{self, Script};

    /// Each is a host, an image, and the line in `add` that leaks there.
    fn digest(leaks: &[(&str, &str, u32)]) -> Digest {
        let mut digest = Digest::default();
        digest.hosts.insert("healthy".into());
        for (run, &(host, image, line)) in leaks.iter().enumerate() {
            let mut leak = samples::leak(7, "add");
            leak.location = Some(format!("add (app.c:{line})"));
            leak.finding_id = Some(format!("{}-{line}", &image[..3]));
            leak.process.image = Some(image.into());
            let event = Script::default().at(0, Body::Leak(leak)).events.remove(0);
            digest.observe(&Event { host: host.into(), run: run.to_string(), ..event });
        }
        digest
    }

    #[test]
    fn a_leak_whose_line_has_moved_is_shown_once_with_its_hosts_and_builds() {
        let digest = digest(&[("a", "web:1", 41), ("b", "web:1", 41), ("c", "web:2", 44)]);
        let [group] = &grouped(digest.findings.leaks())[..] else { panic!("not one leak") };
        let expected = [
            "On 3 of 4 hosts: a, b, c.",
            "In web:1, at add (app.c:41): a, b.",
            "In web:2, at add (app.c:44): c.",
        ];
        assert_eq!(spread(&digest, group), expected);
    }

    #[test]
    fn two_lines_of_one_build_or_two_services_stay_two_leaks() {
        for other in [("b", "web:1", 44), ("b", "api:1", 44)] {
            assert_eq!(grouped(digest(&[("a", "web:1", 41), other]).findings.leaks()).len(), 2);
        }
    }
}
