// A channel's sum over planes and a batch is first taken plane by plane. That stage can share a pass with whatever else
// reduces the planes, as a group norm does, and costs little to store.
#include "frontend/gradients/rules.h"
#include "ir/evaluate.h"

enum { LONG_RUN = 256 }; // elements

// A batch norm reduces just what the whole sum does, which can then share its pass.
static bool has_twin(Context *c, const Domain *domain, int first) {
  int inner = domain->rank - first;
  spend(c, c->graph->tensors.count);
  EACH(each, c->graph->tensors) {
    const Tensor *tensor = *each;
    if (tensor->kind == TENSOR_REDUCE && !tensor->is_product &&
        same_product(tensor->rank, tensor->extents, first, domain->extents) &&
        same_product(tensor->inner_rank, tensor->extents + tensor->rank, inner, domain->extents + first))
      return true;
  }
  return false;
}

static bool pays_to_stage(Context *c, const Domain *domain, int first, int first_run) {
  if (first >= first_run || first_run >= domain->rank || c->counter) return false;
  Expr *length = evaluate(product_of(c->pool, domain->rank - first_run, domain->extents + first_run), &c->binds);
  return (!length || length->integer >= LONG_RUN) && !has_twin(c, domain, first);
}

Expr *sum_in_stages(Context *c, Domain domain, int first, int first_run, Expr *e) {
  if (pays_to_stage(c, &domain, first, first_run)) {
    // The batch goes first, as it does in memory.
    Domain planes = domain;
    Expr *inward[MAX_AXES], *outward[MAX_AXES];
    for (int d = 0; d < domain.rank; d++) {
      int place = d < first ? d + first_run - first : d < first_run ? d - first : d;
      planes.extents[place] = domain.extents[d];
      inward[d] = expr_axis(c->pool, place);
      outward[place] = expr_axis(c->pool, d);
    }
    e = reduced(c, COMBINE_SUM, &planes, first_run, at_index(c, e, domain.rank, inward));
    e->tensor->cut = CUT_ALWAYS;
    e = at_index(c, e, domain.rank, outward);
    domain.rank = first_run;
  }
  return reduced(c, COMBINE_SUM, &domain, first, e);
}
