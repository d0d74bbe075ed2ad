#include "frontend/unavailable.h"

#include <string.h>

// A word that ends in '.' stands for a whole module.
static const struct {
  const char *names, *reason;
} unavailable[] = {
    {" nonzero argwhere ",
     "a shape cannot depend on data; use nonzero_static(x, size=n), or keep the mask and use where"},
    {" masked_select ", "a shape cannot depend on data; keep the shape, and use where or masked_fill"},
    {" unique unique_consecutive ",
     "a shape cannot depend on data; sort the values, and mark those that differ from the one before"},
    {" tolist numpy cpu ", "a tensor's values are on the device; make the tensor an output"},
    {" complex polar view_as_complex view_as_real imag cfloat cdouble chalf ",
     "there are no complex numbers; keep the real and the imaginary parts in a last dimension of 2"},
    {" fft. stft istft ",
     "there are no complex numbers; multiply by a matrix of cosines and one of sines, or call cuFFT between fusions"},
    {" cholesky cholesky_inverse cholesky_solve det logdet slogdet inverse pinverse lu lu_solve lu_unpack qr geqrf"
     " orgqr ormqr svd svd_lowrank pca_lowrank lobpcg triangular_solve linalg.cholesky linalg.cholesky_ex linalg.cond"
     " linalg.det linalg.slogdet linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.householder_product"
     " linalg.inv linalg.inv_ex linalg.pinv linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve linalg.lstsq"
     " linalg.lu linalg.lu_factor linalg.lu_factor_ex linalg.lu_solve linalg.matrix_rank linalg.qr linalg.solve"
     " linalg.solve_ex linalg.solve_triangular linalg.svd linalg.svdvals linalg.tensorinv linalg.tensorsolve ",
     "matrices are not decomposed; call cuSOLVER between fusions, and pass its result in"},
    {" to_sparse to_sparse_csr to_dense sparse_coo_tensor sparse_csr_tensor sparse_mask coalesce ",
     "every tensor is dense; pass the indices and the values, and use index_add or gather"},
    {" as_strided as_strided_scatter resize_ resize_as_ set_ stride storage_offset data_ptr is_contiguous ",
     "the compiler chooses the strides; use reshape, slices, unfold or diagonal"},
    {" squeeze_ unsqueeze_ transpose_ t_ swapaxes_ swapdims_ ", "a tensor keeps its shape, so assign a view to a name"},
    {" matrix_exp linalg.matrix_exp ",
     "its number of steps depends on data; divide by 2**n, sum the series, and square the sum n times"},
    {" multi_head_attention_forward ", "project with 'linear', and call 'scaled_dot_product_attention'"},
    {" mode ", "PyTorch leaves open which position it gives; take bincount(x, minlength=n).argmax(), or sort the row"},
    {" backward ", "gradients are values; write grad(loss, inputs)"},
    {" manual_seed Generator ", "a kernel has no generator; give each random function a seed"},
    // These names mean something else after the prefix.
    {" torch.range ", "'torch.range' includes its end; use 'arange'"},
    {" math.remainder ", "'math.remainder' rounds its quotient to nearest; write a - b * round(a / b)"},
    {" math.isclose math.dist math.frexp ", "it differs from PyTorch's function of that name; call that one"},
    {" torch.binary_cross_entropy_with_logits torch.cosine_embedding_loss torch.ctc_loss torch.embedding_bag"
     " torch.hinge_embedding_loss torch.kl_div torch.margin_ranking_loss torch.poisson_nll_loss"
     " torch.triplet_margin_loss torch.adaptive_max_pool1d ",
     "its arguments or results differ from those in torch.nn.functional; write 'F.' before the name"},
};

static bool has_word(const char *list, const char *word, size_t length) {
  for (const char *space = list; space; space = strchr(space + 1, ' '))
    if (strncmp(space + 1, word, length) == 0 && space[length + 1] == ' ') return true;
  return false;
}

bool is_listed(const char *list, const char *name) { return has_word(list, name, strlen(name)); }

const char *why_unavailable(const char *name) {
  const char *dot = strchr(name, '.');
  for (size_t i = 0; i < sizeof unavailable / sizeof *unavailable; i++)
    if (is_listed(unavailable[i].names, name) ||
        (dot && has_word(unavailable[i].names, name, (size_t)(dot + 1 - name))))
      return unavailable[i].reason;
  return NULL;
}
