GEMMSMITH_1 {
  global: gemmsmith_*;
  local: *;
};
