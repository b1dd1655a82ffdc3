// `attend_into` behind a C interface, for contenders.py.

#include "bridge.hpp"

extern "C" __attribute__((visibility("default"))) const char* attn_attend(Arguments* arguments) {
  return bridge::error_of([arguments] {
    const bridge::Tensors t(*arguments);
    if (arguments->workspace == nullptr) {
      arguments->workspace_bytes = attn::workspace_bytes(t.cuda, bridge::spec(), t.q, t.k, t.v);
      return;
    }
    attn::attend_into(t.cuda, bridge::spec(), t.q, t.k, t.v, {t.out, t.lse}, {.workspace = t.workspace});
  });
}
