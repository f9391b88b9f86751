//! Every threshold of the detector, with its reason. `cargo xtask replay` scores a change here.
//!
//! A span is in windows unless its type says otherwise, so that `--window` scales all of them.

use std::time::Duration;

const KIB: f64 = 1024.0;

// The shape of a curve.

/// More readings than this in a window add nothing to a verdict.
pub const READINGS_PER_WINDOW: u32 = 64;
/// Readings come a little early or late, so this share of a span counts as all of it.
pub const SPAN_TOLERANCE: f64 = 0.98;
/// The smallest rise from one quarter to the next, against the middle one. A start-up has less.
pub const LEAST_EVENNESS: f64 = 0.25;
/// The last three readings must rise at this share of the slope, or the growth may have just ended.
pub const LEAST_PRESENT_PACE: f64 = 0.5;
/// The rise that a random walk almost never makes, in units of its own falls.
pub const BEYOND_CHANCE: f64 = 5.0;
/// The same for a curve that nothing else confirms, where noise has many windows to pass for a leak.
pub const BEYOND_DOUBT: f64 = 15.0;
/// Growth has stopped when half a window adds less than this share of what it would have.
pub const STALLED_SHARE: f64 = 0.15;

// Spans longer than a window.

/// The finest step of the long history. It is judged once for each.
pub const LONG_STEP_WINDOWS: f64 = 0.125;
/// Its readings are merged while they are closer than their age over this, so any span has as many.
pub const READINGS_PER_SPAN: u32 = 16;
/// A weekly cycle is the longest that services commonly have.
pub const LONGEST_SPAN: Duration = Duration::from_hours(7 * 24);
/// From one span that is tried to the next. A leak in steps shows only in those with one in each quarter.
pub const SPAN_RATIO: f64 = 1.25;
/// The shortest of them. Below it, the window itself tells the same.
pub const LEAST_LONG_WINDOWS: u32 = 2;
/// Over a long span. Given a day, nearly any program gains a little, and nobody would act on it.
pub const LEAST_LONG_GROWTH_BYTES: f64 = 2048.0 * KIB;
/// The same as a share of its size, where that is more.
pub const LEAST_LONG_GROWTH_SHARE: f64 = 0.02;
/// A site that holds less than this is left out of the long history, since most sites do.
pub const LEAST_ARCHIVED_BYTES: f64 = 32.0 * KIB;
/// The last rise against the first. With less, the growth is fading, as that of a cache does.
pub const LEAST_HELD_RATE: f64 = 0.5;
/// Growth goes on while its present pause is within this factor of the longest before.
pub const PAUSE_FACTOR: f64 = 1.5;
/// A new high must be this share of the whole rise above the last, so that noise ends no pause.
pub const PAUSE_STEP_SHARE: f64 = 1.0 / 64.0;
/// Of the least growth. A site with less cannot change which others the growth needs.
pub const MINOR_SHARE: f64 = 0.125;
/// A process's usual rate is taken over this span, which has several turns of a short cycle.
pub const USUAL_GROWTH_WINDOWS: u32 = 8;
/// A pause this short is none.
pub const SHORT_PAUSE_WINDOWS: f64 = 0.25;

// Cycles.

/// Growth may be part of a cycle whose falls took back this share of it, as cycles differ in height.
pub const CYCLE_SHARE: f64 = 2.0 / 3.0;
/// A span of this many cycles shows what is left beneath them.
pub const CYCLES_PER_SPAN: u32 = 3;
/// A cycle has ended when it has missed this many turns.
pub const CYCLE_LIFE: u32 = 2;

// Which sites a process's growth needs.

/// The squared errors by which an explanation without a site must be worse: three deviations.
pub const NEEDED_MARGIN: f64 = 9.0;
/// What padding and free lists add to the error of a rate, beside sampling.
pub const SYSTEMATIC_ERROR: f64 = 0.03;
/// Small blocks are sampled less often than their share of the count, so a count is less sure.
pub const COUNT_ERROR_FACTOR: f64 = 2.0;
/// A rise with a larger error of sampling than this may be only that of a cache which turns over.
pub const MAX_SAMPLING_ERROR: f64 = 0.25;
/// Every set of this many of the fastest sites is tried: 1,024 sets.
pub const MAX_CANDIDATES: usize = 10;
/// Old blocks that are freed count from this share of a site's growth: a lifetime of 16 spans.
pub const LEAST_EXPIRED_SHARE: f64 = 0.03;
/// And from this many samples, which a few long requests cannot make up.
pub const LEAST_EXPIRED_SAMPLES: f64 = 5.0;
/// A cache frees more as it fills. Frees that rise less than this from half to half are a line's other work.
pub const STEADY_EXPIRY: f64 = 1.5;

// Services.

/// A bounded site is judged again once its process is this much larger than where it levelled off.
pub const BOUND_MARGIN: f64 = 1.2;
/// The services' sites that are remembered. The oldest are forgotten first.
pub const MAX_REMEMBERED: usize = 4096;
/// A worker watched for less has too few readings for each quarter to have two.
pub const LEAST_WORKER_WINDOWS: f64 = 0.25;
/// What ended workers showed counts for this long, as their successors may have a fix.
pub const WORKER_MEMORY_WINDOWS: u32 = 4;

// Urgency.

/// Somebody must be woken for a limit that is this near.
pub const HIGH_URGENCY: Duration = Duration::from_hours(1);
/// A service is seldom left running for longer without a release.
pub const LOW_URGENCY: Duration = Duration::from_hours(7 * 24);

// The growth of a process.

/// In a window. glibc extends its heap by this much, so less can be one step.
pub const LEAST_GROWTH_BYTES: f64 = 128.0 * KIB;
/// Of its size, where that is more: a large process drifts by more than a small one.
pub const LEAST_GROWTH_SHARE: f64 = 1e-4;
/// In a window. A few more open files are a few more clients.
pub const LEAST_GROWTH_FILES: f64 = 8.0;
/// An earlier peak of open files excuses a rise for this long, and so delays a leak by no more.
pub const FILE_PEAK_WINDOWS: u32 = 16;

// Blocks and mappings that were watched for a whole window.

/// In a window: eight samples at the default of `--sample-bytes`.
pub const LEAST_SITE_GROWTH_BYTES: f64 = 64.0 * KIB;
/// The ratio within which two rates are the same growth. Sampling and padding move each by a sixth.
pub const RATE_MATCH: f64 = 1.35;
/// Allocations less frees stray by this many with the requests in hand, however calm a curve looks.
pub const NET_BLOCKS_ERROR: f64 = 2.0;

// Confidence, which ranks the evidence.

/// The process's size needs the site, or it matches all that it has allocated since its start.
pub const CONFIDENCE_MATCHED: f64 = 0.95;
/// The count of open files is exact, but a server's clients move it too.
pub const CONFIDENCE_DESCRIPTORS: f64 = 0.9;
/// Only the count of blocks needs the site, and that says nothing of their sizes.
pub const CONFIDENCE_COUNTED: f64 = 0.85;
/// Its holder grows from census to census, and has the objects that the line was seen to make.
pub const CONFIDENCE_SAMPLED_OBJECTS: f64 = 0.9;
/// The same, where the line was only seen to add them to their container.
pub const CONFIDENCE_ADDITIONS: f64 = 0.85;
/// At most, with small objects: they are taken to belong to the line, and were not seen to.
pub const CONFIDENCE_WITH_OBJECTS: f64 = 0.8;
/// Each worker was watched only briefly, and a cache that fills for longer looks the same.
pub const CONFIDENCE_WORKERS: f64 = 0.6;
/// Nothing is known of a block between bursts.
pub const CONFIDENCE_BURSTS: f64 = 0.7;
/// The same with under `MANY_SURVIVORS`.
pub const CONFIDENCE_FEW_SURVIVORS: f64 = 0.6;
/// One container grows, and the rest of the growth is taken to be what it holds.
pub const CONFIDENCE_CONTAINER: f64 = 0.7;
/// It rests on finding no growth, and memory that no probe sees looks the same.
pub const CONFIDENCE_FRAGMENTATION: f64 = 0.7;
/// The next full collection may free it all.
pub const CONFIDENCE_UNCOLLECTED: f64 = 0.5;
/// Only the process's size says so, and a cache that is filling says the same.
pub const CONFIDENCE_UNATTRIBUTED: f64 = 0.5;
/// Lost samples bend a site's curve, so they leave this share of the confidence.
pub const LOSS_DISCOUNT: f64 = 0.75;
/// A loss stays in the curves for one window, and in the curves before a verdict for another.
pub const LOSS_WINDOWS: u32 = 2;

// Blocks that were seen only in bursts.

/// How long a block must last to count as kept: most of a window, so that a queue has turned over.
pub const PROOF_WINDOWS: f64 = 2.0 / 3.0;
/// The same at least, since bursts are seconds apart whatever the window.
pub const LEAST_PROOF_AGE: Duration = Duration::from_secs(10);
/// With fewer, chance alone moves the estimated rate by a third.
pub const LEAST_SURVIVORS: usize = 10;
/// With these, it moves it by under a fifth.
pub const MANY_SURVIVORS: usize = 30;
/// Three deviations above a count of n lie near n + 3√n + 3, so each is this much more than √n.
pub const SMALL_COUNT_MARGIN: f64 = 1.0;
/// A thousand give a rate to 3%. Each takes half a kilobyte, and a read at the end of every burst.
pub const MAX_SURVIVORS: usize = 4096;
/// As `RATE_MATCH`, for a rate that is scaled up from moments.
pub const BURST_RATE_MATCH: f64 = 1.6;
/// The probes' price leaves out the target's cold caches, which add about a fifth.
pub const TRUE_COST_FACTOR: f64 = 1.2;
/// Another tracer's probes in the same file add a trap on return, which no price has. That doubles it.
pub const MAX_COST_FACTOR: f64 = 2.4;
/// The most that probes are taken to have slowed a program, when their cost seems to be all its time.
pub const MAX_SLOWDOWN: f64 = 50.0;
/// The most of that which is allowed for in a queue, since a verdict waits for it.
pub const QUEUE_SLOWDOWN: f64 = 5.0;
/// The same in a site that frees most of its blocks, whose survivors need a closer match.
pub const MOSTLY_FREED_SLOWDOWN: f64 = 3.0;
/// Below this share of survivors, they may only be lying unused in a free list.
pub const LEAST_SURVIVING_SHARE: f64 = 0.5;
/// If this share of a site's blocks begin alike, a recycled one would pass for kept.
pub const UNIFORM_SHARE: f64 = 0.25;
/// Of the frees that recycling would show. A true leak has none, but for a block in hand.
pub const MAX_RECYCLED_SHARE: f64 = 0.2;
/// The match with the process's growth says nothing about a site with less of it than this.
pub const LEAST_BURST_SHARE: f64 = 0.15;

// Garbage collectors.

/// After a collection, the time that freed memory needs to show in the curves.
pub const SETTLING_WINDOWS: f64 = 0.25;
/// With no thorough collection in this much growth, a verdict opens anyway, in doubt.
pub const COLLECTION_PATIENCE_WINDOWS: u32 = 4;
/// The same with no collection at all, where the runtime would have started one unless told not to.
pub const NO_COLLECTION_PATIENCE_WINDOWS: u32 = 12;
/// A trickle of garbage reaches the old generation from many innocent lines, each with less than this.
pub const LEAST_UNCOLLECTED_SHARE: f64 = 0.25;
/// Fewer new objects than this in a window cannot be what piles up.
pub const FEW_OBJECTS: f64 = 8.0;
/// In a window. Any program promotes some objects between major collections.
pub const LEAST_OLD_OBJECT_BYTES: f64 = 128.0 * KIB;
/// The same for a verdict, and not only for a closer look.
pub const LEAST_LEAKED_OBJECT_BYTES: f64 = 512.0 * KIB;
/// Promoted garbage only takes free slots, so this share of the objects must show in the size.
pub const LEAST_RESIDENT_OBJECT_SHARE: f64 = 0.5;

// Censuses and watchpoints.

/// Three censuses then cover the span over which the process has grown.
pub const CENSUS_SPACING_SPANS: f64 = 0.5;
/// And this share of the time since the first of a look, as one that finds nothing seldom will.
pub const CENSUS_SPACING_AGE: f64 = 0.25;
/// They reach back four spans.
pub const MAX_CENSUSES: usize = 9;
/// A holder must rise this often in a row, since one rise can be a step.
pub const LEAST_RISES: usize = 2;
/// Or this often, where the process's size does not confirm it or its container loses entries too.
pub const SURE_RISES: usize = 4;
/// The rises must cover this much of the span. Censuses come a little early or late.
pub const LEAST_CENSUS_SPANS: f64 = 0.8;
/// A type that gains fewer objects than this between them has too few births to be sampled.
pub const LEAST_NEW_OBJECTS: f64 = 16.0;
/// Censuses and a size are read at different moments, and Ruby takes its pools in steps.
pub const CENSUS_RATE_MATCH: f64 = 2.0;
/// Of the count of the commonest type. A record seldom has more than ten objects as fields.
pub const LEAST_ELEMENT_SHARE: f64 = 0.1;
/// A line that churns is credited with about one kept object in a hundred, and never with this many.
pub const LEAST_KEPT_OBJECTS: u64 = 8;
/// The same where the line that adds to the container is on its stack.
pub const LEAST_CONFIRMED_OBJECTS: u64 = 3;
/// Those are waited for while they come at least this often. About one comes in a second.
pub const PATIENCE_PER_SAMPLE: Duration = Duration::from_secs(10);
/// Additions to a container, less removals: two runs of writes.
pub const LEAST_ADDITIONS: f64 = 16.0;
/// A script's block of up to this size is only a part of some object.
pub const SMALL_BLOCK_BYTES: f64 = 512.0;
/// The proof ages for which watchpoints may look for a line, before weaker evidence counts.
pub const WATCH_PROOF_AGES: u32 = 2;
/// Of a line's growth, what a census must have found to speak for it. The newest quarter is not yet old.
pub const LEAST_COUNTED_SHARE: f64 = 0.4;
/// With more of a line's old blocks held only by unreachable objects, it may be making garbage.
pub const MAX_GARBAGE_SHARE: f64 = 0.25;

// Containers of small objects, where there are no watchpoints.

/// A smaller block is sampled too seldom for its enlargements to be followed.
pub const LEAST_CONTAINER_BYTES: f64 = 32.0 * KIB;
/// A line with more large blocks than this is leaking the blocks themselves.
pub const MAX_CONTAINERS_PER_LINE: f64 = 4.0;
/// Perl enlarges an array by a fifth, and Python a list by an eighth.
pub const ENLARGEMENT: f64 = 1.1;
/// One enlargement can be a step.
pub const LEAST_ENLARGEMENTS: u32 = 2;
/// The last one must be this recent, or the container may have stopped growing.
pub const RECENT_ENLARGEMENT_WINDOWS: f64 = 0.25;
/// Its pages must fill for this long. The reading before its first sight would look like a step.
pub const FILLING_WINDOWS: f64 = 0.9;
/// Small objects with less of a line's growth than this do not change its verdict.
pub const LEAST_POOL_SHARE: f64 = 0.1;
/// An object that owns a heap block takes at most this much of the pools.
pub const MAX_POOL_BYTES_PER_BLOCK: f64 = KIB;
/// A container takes 8 bytes for each object or more. An interpreter's list of its pools takes less.
pub const LEAST_CONTAINER_SHARE: f64 = 0.002;
/// With less of the growth unexplained than this, the rest is the other leaks' error.
pub const LEAST_UNEXPLAINED_SHARE: f64 = 1.0 / 3.0;
/// What is blamed for some growth must be most of it.
pub const MAIN_SHARE: f64 = 0.5;

// Growth that no stack is blamed for.

/// In a window. It has no evidence but the size, so it takes more than a named leak does.
pub const LEAST_UNNAMED_BYTES: f64 = 1024.0 * KIB;
/// The same over a longer span, by the same ratio. A few megabytes from nowhere are nothing to act on.
pub const LEAST_LONG_UNNAMED_BYTES: f64 =
    LEAST_LONG_GROWTH_BYTES * (LEAST_UNNAMED_BYTES / LEAST_GROWTH_BYTES);
/// Stacks are sampled from half a window into the growth, and a site needs a whole one.
pub const UNNAMED_WAIT_WINDOWS: f64 = 0.5;
/// Growth that pauses and goes on is no news for this long.
pub const NOTICE_SPACING_WINDOWS: u32 = 64;
/// Live blocks do not grow while they gain less than this share of what the process does.
pub const FLAT_SHARE: f64 = 0.25;
/// More would not fit in a line beside their locations.
pub const MAX_SUSPECTS: usize = 5;
/// The largest sites of each source that are looked through for suspects, or kept for an OOM kill.
pub const MAX_SUMMARIES: usize = 10;

// Routes.

/// Fewer descriptors than this may be a route's lasting connections.
pub const LEAST_ROUTE_DESCRIPTORS: u64 = 4;

// Open leaks.

/// A leak is released when less than this share of what it piled up is left. Allocators keep some.
pub const RELEASED_SHARE: f64 = 0.25;
/// A release counts once the process has outlived it by this, as one that is ending frees all.
pub const RELEASE_WINDOWS: f64 = 0.25;
/// The same at most. No exit takes longer.
pub const LONGEST_RELEASE_WAIT: Duration = Duration::from_secs(30);
/// An open leak may pause for this many times its longest pause so far.
pub const PAUSE_PATIENCE: u32 = 2;
/// And for this share of its age, so that a quiet night does not end a leak of days.
pub const PAUSE_AGE_SHARE: f64 = 0.25;
/// A second leak must show over this many windows, which is long enough for most batches to end.
pub const SECOND_LEAK_WINDOWS: u32 = 8;
/// Enough for three such batches. Over longer, any slow growth would hold back a fast leak's name.
pub const EARLIER_GROWTH_WINDOWS: u32 = 4 * SECOND_LEAK_WINDOWS;
/// Growth that has gone on for a window at under this share of its first rate has faded.
pub const FADED_SHARE: f64 = 0.5;
/// Growth is fading while its rate falls to under this share twice in a row. A steady one strays by less.
pub const FADING_SHARE: f64 = 0.8;
/// Over stretches of this many of its spans. The longer show a slow decline, and the tail of one in noise.
pub const FADING_SPANS: [u32; 4] = [1, 2, 4, 8];
/// Growth in rare gains has faded when it is under this share of its first rate, for half of its life.
pub const TRICKLE_SHARE: f64 = 0.2;
/// And for this many of the spans that it was judged over, each of which has four steps of a leak in steps.
pub const FADED_SPANS: u32 = 2;
/// A site that still makes lasting blocks at this share of its rate, with no growth, replaces old ones.
pub const REPLACING_SHARE: f64 = 0.3;
/// Probes look for that over this much of a pause.
pub const CHECK_WINDOWS: f64 = 0.5;
/// And no more often than this, since a leak in bursts pauses all the time.
pub const CHECK_SPACING_WINDOWS: u32 = 2;
/// For one process, open or stopped. More would be noise to a reader.
pub const MAX_LEAKS: usize = 64;

// When to probe.

/// This much growth is no verdict, but evidence takes a window more to gather.
pub const EARLY_GROWTH_WINDOWS: f64 = 0.5;
/// Bursts get this many proof ages to name a leak, since a queue may need several to show itself.
pub const PATIENCE_PROOF_AGES: u32 = 4;
/// Heap probes name most leaks in this time. Only then are mappings worth a hook on every syscall.
pub const MAPPINGS_WAIT_WINDOWS: f64 = 2.0;
/// Probes leave after this many times that patience, with or without a name.
pub const LONGEST_LOOK_PATIENCES: u32 = 2;
/// Or after this many of the spans over which the growth shows, if that is longer.
pub const LOOK_SPANS: u32 = 3;
/// Named leaks that add up to this share of the growth are the whole of it, within their error.
pub const EXPLAINED_SHARE: f64 = 0.7;
/// Probes stay this long after that, since a second leak is named a little after the first.
pub const LINGER_WINDOWS: f64 = 0.25;
/// The first rest from probes. It doubles after each look, as a known leak seldom has news.
pub const REST_WINDOWS: u32 = 4;
/// So that a process is still looked at every 64 windows.
pub const MAX_REST_DOUBLINGS: u32 = 4;
/// A rate that rises by this share may be another leak, and cuts a rest short.
pub const RATE_CHANGE: f64 = 0.5;
/// Of the growth. They give its rate within a few percent.
pub const SAMPLES_PER_WINDOW: f64 = 2000.0;
/// The same under bursts: a few dozen in each.
pub const SAMPLES_PER_BURST_SECOND: f64 = 1000.0;
/// Below these, nearly every block costs a stack. Above them, a small leak has no sample.
pub const SAMPLE_BYTES_LIMITS: (u64, u64) = (1 << 10, 1 << 20);

/// How long a block must outlast its burst to count as kept.
pub fn proof_age(window: Duration) -> Duration {
    LEAST_PROOF_AGE.max(window.mul_f64(PROOF_WINDOWS))
}

/// How long bursts get to name a leak before it is called unattributed.
pub fn patience(window: Duration) -> Duration {
    proof_age(window) * PATIENCE_PROOF_AGES
}

/// The least change of a size in a window that is growth.
pub fn least_growth(size: f64) -> f64 {
    LEAST_GROWTH_BYTES.max(size * LEAST_GROWTH_SHARE)
}

/// The same over a span of several windows.
pub fn least_long_growth(size: f64) -> f64 {
    LEAST_LONG_GROWTH_BYTES.max(size * LEAST_LONG_GROWTH_SHARE)
}

/// The spans longer than a window that are judged, shortest first.
pub fn long_spans(window: Duration) -> impl Iterator<Item = Duration> {
    let spans =
        std::iter::successors(Some(window * LEAST_LONG_WINDOWS), |it| Some(it.mul_f64(SPAN_RATIO)));
    spans.take_while(|&span| span <= LONGEST_SPAN)
}
