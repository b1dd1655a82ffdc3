// `backward_into` behind a C interface, for contenders.py.

#include "bridge.hpp"

extern "C" __attribute__((visibility("default"))) const char* attn_backward(Arguments* arguments) {
  using bridge::Element;
  using bridge::view;
  return bridge::error_of([arguments] {
    const bridge::Tensors t(*arguments);
    if (arguments->workspace == nullptr) {
      arguments->workspace_bytes = attn::backward_workspace_bytes(t.cuda, bridge::spec(), t.q, t.k, t.v);
      return;
    }
    attn::backward_into(
        t.cuda, bridge::spec(), t.q, t.k, t.v, {t.out, t.lse},
        view<const Element>(arguments->grad_out, t.q.shape()),
        {view<Element>(arguments->grad_q, t.q.shape()), view<Element>(arguments->grad_k, t.k.shape()),
         view<Element>(arguments->grad_v, t.v.shape())},
        {.workspace = t.workspace});
  });
}
