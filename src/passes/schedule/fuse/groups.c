#include "passes/schedule/fuse/groups.h"

#include "ir/expr_print.h"
#include "passes/schedule/fuse/in_place.h"
#include "passes/schedule/fuse/join.h"
#include "passes/schedule/fuse/products.h"
#include "passes/schedule/fuse/updates.h"

enum { MOST_SHARERS = 128, VISITING = -1, UNVISITED = -2 };

typedef VEC(Sink *) SinkList;

// Finds the sinks that have to do with a buffer or a tensor, so that no step compares all pairs.
typedef struct {
  Planner *planner;
  Map writers; // Buffer -> SinkList
  Map readers; // Tensor -> SinkList, of those that inline or load it
  Map groups;  // Sink -> its Group
} Directory;

static void list_under(Map *lists, const void *key, Sink *sink) {
  if (!map_get(lists, key)) map_put(lists, key, NEW(lists->arena, SinkList));
  SinkList *list = map_get(lists, key);
  if (!list->count || list->items[list->count - 1] != sink) PUSH(lists->arena, list, sink);
}

static SinkList listed_under(const Map *lists, const void *key) {
  const SinkList *list = key ? map_get(lists, key) : NULL;
  return list ? *list : (SinkList){0};
}

static Directory directory_of(Planner *planner) {
  Map empty = {.arena = planner->arena};
  Directory directory = {planner, empty, empty, empty};
  EACH(each, planner->sinks) {
    Sink *sink = *each;
    if (sink->buffer) list_under(&directory.writers, sink->buffer, sink);
    if (sink->task) EACH(buffer, sink->task->writes) list_under(&directory.writers, *buffer, sink);
    for (int field = 0; field < MAX_FIELDS; field++)
      if (sink->states[field]) list_under(&directory.writers, sink->states[field], sink);
    if (sink->space) EACH(read, sink->space->reads) list_under(&directory.readers, (*read)->tensor, sink);
  }
  return directory;
}

static BufferList reads_of(const Sink *sink) {
  return sink->call ? sink->call->reads : sink->task ? sink->task->reads : sink->space->loaded;
}

static bool has_buffer(const BufferList *buffers, const Buffer *buffer) {
  EACH(each, *buffers) {
    if (*each == buffer) return true;
  }
  return false;
}

// Appends the sinks whose results the group needs.
static void add_feeders(const Directory *directory, const Group *group, SinkList *feeders) {
  Arena *arena = directory->planner->arena;
  EACH(buffer, group->reads) {
    SinkList writers = listed_under(&directory->writers, *buffer);
    EACH(writer, writers) PUSH(arena, feeders, *writer);
  }
  EACH(sink, group->sinks) {
    if ((*sink)->beside) add_feeders(directory, &(Group){.reads = reads_of((*sink)->beside)}, feeders);
    if (!(*sink)->buffer) continue;
    SinkList writers = listed_under(&directory->writers, (*sink)->buffer);
    EACH(writer, writers) {
      if ((*writer)->turn + 1 == (*sink)->turn) PUSH(arena, feeders, *writer);
    }
    writers = listed_under(&directory->writers, (*sink)->buffer->follows);
    EACH(writer, writers) PUSH(arena, feeders, *writer);
  }
}

static bool reads_what_is_written(const Group *group, const Sink *sink) {
  const Space *space = group->space;
  if (!has_buffer(&group->reads, sink->buffer->overwrites)) return false;
  for (int i = 0; space && i < space->reads.count; i++) {
    const Expr *read = space->reads.items[i];
    if (is_overwritten_read(read, sink) && !misses(space->planner, space->facts, sink, read->args)) return true;
  }
  return !space;
}

// The sink of `later` that overwrites what `earlier` reads, or NULL.
static Sink *overwriter(const Group *earlier, const Group *later) {
  EACH(sink, later->sinks) {
    const Buffer *buffer = (*sink)->buffer;
    if (earlier != later && buffer && buffer->overwrites && reads_what_is_written(earlier, *sink)) return *sink;
  }
  return NULL;
}

static double work_of(Planner *planner, const Sink *sink) {
  double work = 1;
  for (int axis = 0; axis < sink->rank; axis++) work *= estimate(planner, sink->domain[axis]);
  return work;
}

void sort_by_work(Planner *planner) {
  Sink **sinks = planner->sinks.items;
  double *works = NEW_ARRAY(planner->arena, double, planner->sinks.count);
  for (int i = 0; i < planner->sinks.count; i++) {
    Sink *sink = sinks[i];
    double work = work_of(planner, sink);
    int j = i;
    for (; j && works[j - 1] < work; j--) {
      sinks[j] = sinks[j - 1];
      works[j] = works[j - 1];
    }
    sinks[j] = sink;
    works[j] = work;
  }
}

static Group lone_group(Planner *planner, Sink *sink) {
  Group group = {.space = sink->space, .reads = reads_of(sink)};
  PUSH(planner->arena, &group.sinks, sink);
  return group;
}

static void note_groups(Directory *directory, const GroupList *groups) {
  EACH(group, *groups) { EACH(sink, group->sinks) map_put(&directory->groups, *sink, group); }
}

// One group for each sink that an output needs, in the sinks' order.
static GroupList lone_groups(const Directory *directory) {
  Planner *planner = directory->planner;
  SinkList found = {0};
  Map needed = {.arena = planner->arena};
  EACH(sink, planner->sinks) {
    if ((*sink)->buffer && (*sink)->buffer->param) PUSH(planner->arena, &found, *sink);
  }
  while (found.count) {
    Sink *sink = found.items[--found.count];
    if (map_get(&needed, sink)) continue;
    map_put(&needed, sink, sink);
    Group alone = lone_group(planner, sink);
    add_feeders(directory, &alone, &found);
  }
  GroupList groups = {0};
  EACH(sink, planner->sinks) {
    if (map_get(&needed, *sink)) PUSH(planner->arena, &groups, lone_group(planner, *sink));
  }
  return groups;
}

// What one search through the groups keeps, and the next one uses again.
typedef struct {
  Map seen;
  SinkList open;
} Search;

// Whether `later` needs the results of `earlier`, however indirectly.
static bool needs(const Directory *directory, Search *search, const Group *later, const Group *earlier) {
  map_clear(&search->seen);
  search->open.count = 0;
  add_feeders(directory, later, &search->open);
  while (search->open.count) {
    Group *group = map_get(&directory->groups, search->open.items[--search->open.count]);
    if (group == earlier) return true;
    if (map_get(&search->seen, group)) continue;
    map_put(&search->seen, group, group);
    add_feeders(directory, group, &search->open);
  }
  return false;
}

static bool can_be_joined(const Group *group) { return group->space && !group->sinks.items[0]->is_staged; }

// Assignments to one tensor keep their own regions. Only the pieces of a concatenated row join again.
static bool writes_other_part(const Group *group, const Sink *guest) {
  EACH(sink, group->sinks) {
    if ((*sink)->buffer == guest->buffer && ((*sink)->pieces || (*sink)->stands_alone)) return true;
  }
  return false;
}

// Over the host's digits the guest may match a tensor that another sink has stored, and which may need the host.
static bool reads_more(const Space *joined, const Group *host, const Group *guest) {
  EACH(buffer, joined->loaded) {
    if (!has_buffer(&host->reads, *buffer) && !has_buffer(&guest->reads, *buffer)) return true;
  }
  return false;
}

// The first group from `from` on, and before the guest, that reads one of the guest's tensors; or NULL.
static Group *next_sharer(const Directory *directory, const Group *from, Group *guest) {
  Group *next = guest;
  EACH(read, guest->space->reads) {
    SinkList readers = listed_under(&directory->readers, (*read)->tensor);
    for (int i = 0; i < readers.count && readers.count <= MOST_SHARERS; i++) {
      Group *group = map_get(&directory->groups, readers.items[i]);
      if (group && group >= from && group < next) next = group;
    }
  }
  return next == guest ? NULL : next;
}

// Leaves the guest without sinks, if it finds a host.
static void join(Directory *directory, Search *search, const GroupList *groups, Group *guest) {
  Sink *sink = guest->sinks.items[0];
  for (Group *host = groups->items; (host = next_sharer(directory, host, guest)); host++) {
    if (!can_be_joined(host) || writes_other_part(host, sink)) continue;
    if (needs(directory, search, guest, host) || needs(directory, search, host, guest)) continue;
    Space *space = joined_space(host->space, sink);
    if (!space || reads_more(space, host, guest)) continue;
    PUSH(directory->planner->arena, &host->sinks, sink);
    host->space = space;
    host->reads = space->loaded;
    map_put(&directory->groups, sink, host);
    guest->sinks.count = 0;
    return;
  }
}

GroupList form_groups(Planner *planner) {
  Directory directory = directory_of(planner);
  GroupList groups = lone_groups(&directory), joined = {0};
  note_groups(&directory, &groups);
  Search search = {.seen.arena = planner->arena};
  EACH(guest, groups) {
    if (can_be_joined(guest)) join(&directory, &search, &groups, guest);
  }
  EACH(group, groups) {
    if (group->sinks.count) PUSH(planner->arena, &joined, *group);
  }
  return joined;
}

static bool find_level(const Directory *directory, GroupList *groups, Group *group);

// Puts the group after an earlier one, because of what `writer` writes.
static bool follow(const Directory *directory, GroupList *groups, Group *earlier, int *level, const Sink *writer,
                   const char *reason, Group *group) {
  if (earlier == group) return true;
  if (!find_level(directory, groups, earlier)) return false;
  if (earlier->level < *level) return true;
  *level = earlier->level + 1;
  group->reason =
      reason ? reason
             : arena_printf(directory->planner->arena, "`%s` is read and written in turn", writer->buffer->node.name);
  return true;
}

// False when the group is part of a cycle, or needs one.
static bool find_level(const Directory *directory, GroupList *groups, Group *group) {
  if (group->level != UNVISITED) return group->level != VISITING;
  group->level = VISITING;
  int level = 0;
  SinkList feeders = {0};
  add_feeders(directory, group, &feeders);
  EACH(feeder, feeders) {
    if (!follow(directory, groups, map_get(&directory->groups, *feeder), &level, *feeder, (*feeder)->reason, group))
      return false;
  }
  EACH(earlier, *groups) {
    const Sink *writer = overwriter(earlier, group);
    if (writer && !follow(directory, groups, earlier, &level, writer, NULL, group)) return false;
  }
  group->level = level;
  return true;
}

bool order_groups(Planner *planner, GroupList *groups, GroupList *ordered) {
  Directory directory = directory_of(planner);
  note_groups(&directory, groups);
  EACH(group, *groups) group->level = UNVISITED;
  EACH(group, *groups) {
    if (!find_level(&directory, groups, group)) return false;
  }
  // Within a level reductions come first, since the others can take any shape of block.
  for (int turn = 0; ordered->count < groups->count; turn++) {
    EACH(group, *groups) {
      if (2 * group->level + !(group->space && group->space->reductions.count) == turn)
        PUSH(planner->arena, ordered, *group);
    }
  }
  return true;
}

bool break_cycle(Planner *planner, const GroupList *groups) {
  EACH(group, *groups) {
    EACH(sink, group->sinks) {
      if (group->level != VISITING || !(*sink)->buffer || !(*sink)->buffer->overwrites || (*sink)->is_staged) continue;
      stage_sink(planner, *sink);
      return true;
    }
  }
  return false;
}

static void print_space(Text *out, const Space *space) {
  EACH(digit, space->digits) {
    text_line(out, "digit %s < %s%s", (*digit)->node.name, expr_string((*digit)->extent),
              (*digit)->is_owned ? ", all in one thread" : "");
  }
  print_work(out, &space->digits, &space->reductions, &space->stores);
}

void print_groups(Text *out, const GroupList *groups) {
  EACH(group, *groups) {
    const Task *task = group->sinks.items[0]->task;
    text_line(out, "%s at level %d%s%s",
              group->space ? "group"
              : task       ? task->summary
                           : "matrix product",
              group->level, group->reason ? ": " : "", group->reason ? group->reason : "");
    out->depth++;
    if (group->space) print_space(out, group->space);
    out->depth--;
  }
}
