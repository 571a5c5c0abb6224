# Times glmnet on the arrays in a folder. Arguments: folder, rows, classes, alpha, threshold, repeats.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  file <- file.path(args[1], name)
  readBin(file, "double", file.size(file) / 8)
}
n <- as.integer(args[2])
family <- if (args[3] == "2") "binomial" else "multinomial"
X <- if (file.exists(file.path(args[1], "indptr"))) {
  starts <- read("indptr")
  sparseMatrix(i = read("indices"), p = starts, x = read("X"), dims = c(n, length(starts) - 1), index1 = FALSE)
} else matrix(read("X"), n)
y <- factor(read("y"))
weights <- matrix(read("weights"), n)
Cs <- read("Cs")
glmnet.control(fdev = 0, devmax = 1)

run <- function() lapply(seq_len(ncol(weights)), function(lane) {
  w <- weights[, lane]
  glmnet(X, y, family, weights = w, alpha = as.numeric(args[4]), lambda = 1 / (Cs * sum(w)),
         standardize = FALSE, thresh = as.numeric(args[5]), maxit = 1e7)
})
seconds <- c()
for (i in seq_len(as.integer(args[6]))) {
  start <- Sys.time()
  fits <- run()
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
# For each fit and class: the intercept, then the weights.
by_class <- function(fit) if (family == "binomial") list(coef(fit)) else coef(fit)
found <- unlist(lapply(fits, function(fit) do.call(rbind, lapply(by_class(fit), as.matrix))))
writeBin(c(median(seconds), found), file.path(args[1], "result"))
