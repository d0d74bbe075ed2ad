// What `grad` must know of the forward program beyond its graph: where a gradient stops, and where it takes another
// way than the value did.
//
// `relu(x)` is computed as `maximum(x, 0)`, whose gradient at 0 is a half. So the prelude has a rule for it:
//
//   def _gradient_of_relu(result, input) { return where(result <= 0, 0, input) }
//
// What a rule returns is a surrogate. It is never computed, but the result's gradient goes to it.
#pragma once

#include "frontend/interpret.h"

typedef enum {
  BY_DEFINITION,
  DETACHED,
  BY_SURROGATE,
  BY_ORIGINAL, // it restates its surrogate, but for a rounding
  BY_EARLIER,  // it is its surrogate after an update that autograd does not see
  BY_ROUNDING, // its surrogate is a conversion, and the gradient is converted alike
  BY_SLOPE,    // the body is `x * slope`, and only x gets a gradient
  ONE_TO_ONE,  // by definition, and it holds each element of its source once
} Route;

typedef struct {
  Route route;
  Tensor *surrogate;
} Note;

// A call of `grad` has gone through a tensor's definition, and then made the tensors with these ids.
typedef struct {
  int first, end;
} Passage;

typedef VEC(Passage) PassageList;

// Whether the fusion may call `grad`. If not, nothing here changes its graph.
bool differentiates(Context *c);
Note note_of(Context *c, const Tensor *tensor);
void set_note(Context *c, const Tensor *tensor, Note note);
PassageList *passages_through(Context *c, const Tensor *tensor);

// A snapshot with the same elements, in a tensor of its own.
const Value *separate_copy(Context *c, const Value *value);
// `contents`, or a separate copy if another object has held its tensor: a clone has a gradient of its own.
const Value *unshared(Context *c, const Value *contents);
// The snapshot `value`, whose gradient goes to `surrogate`, or nowhere if that is NULL.
const Value *rerouted(Context *c, const Value *value, const Value *surrogate);

// The prelude's rule for a function, or NULL. It takes the result, then some of the function's arguments by name.
const Ast *gradient_rule(Context *c, Function function);
// The result of a call, given what its rule returned. Of a pair, the first item is meant. `first` is the call's first
// argument, which the call may have updated and returned.
const Value *with_surrogate(Context *c, const Value *result, const Value *surrogate, const Value *first);
